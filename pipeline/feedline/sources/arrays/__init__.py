"""`from_numpy`: .npy and .npz files."""
