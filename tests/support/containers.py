"""Writing tar and LMDB files with their own libraries."""

import io
import tarfile

import lmdb


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """An archive of (name, contents) pairs. Contents of None make a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for name, contents in members:
            member = tarfile.TarInfo(name)
            member.size = len(contents or b"")
            member.type = tarfile.DIRTYPE if contents is None else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(contents or b""))
    return buffer.getvalue()


def shard_bytes(samples, **options):
    """A WebDataset shard of dicts that have a `__key__`."""
    members = [
        (f"{sample['__key__']}.{extension}", contents)
        for sample in samples
        for extension, contents in sample.items()
        if extension != "__key__"
    ]
    return tar_bytes(members, **options)


def write_lmdb(path, entries, **options):
    with lmdb.open(str(path), 1 << 28, sync=False, **options) as env, env.begin(write=True) as txn:
        for key, value in entries:
            txn.put(key, value)
    return str(path)
