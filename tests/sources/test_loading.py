"""First use of the libraries, in a process of its own."""

from tests.support.waiting import run_script


def test_threads_may_all_be_the_first_to_need_a_library(tmp_path):
    script = """
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from feedline.loading import lazy

        assert not {"numba", "pyarrow", "fsspec", "httpx"} & sys.modules.keys()
        sys.setswitchinterval(1e-5)
        names = ["numba.core.utils", "numba", "numba.extending", "pyarrow.compute", "pyarrow.csv"]
        with ThreadPoolExecutor(len(names)) as pool:
            print(list(pool.map(lambda name: hasattr(lazy(name), "absent"), names)))
    """
    assert run_script(tmp_path, script) == f"{[False] * 5}\n"
