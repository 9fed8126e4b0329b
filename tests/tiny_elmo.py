"""An ELMo directory with random weights, in the published format."""

import json

import h5py
import numpy as np


def save_elmo(directory, cell_dim=12, projection_dim=6, filters=((1, 4), (2, 4), (4, 8)), char_dim=4):
    rng, cnn_dim = np.random.default_rng(0), sum(channel_count for _, channel_count in filters)
    shapes = {"char_embed": (261, char_dim)}
    shapes |= {"CNN_proj/W_proj": (cnn_dim, projection_dim), "CNN_proj/b_proj": (projection_dim,)}
    for index, (kernel_size, channel_count) in enumerate(filters):
        shapes[f"CNN/W_cnn_{index}"] = (1, kernel_size, char_dim, channel_count)
        shapes[f"CNN/b_cnn_{index}"] = (channel_count,)
    cell_shapes = {"W_0": (2 * projection_dim, 4 * cell_dim), "B": (4 * cell_dim,), "W_P_0": (cell_dim, projection_dim)}
    for layer in range(2):
        for name in ("transform", "carry"):
            shapes |= {f"CNN_high_{layer}/W_{name}": (cnn_dim, cnn_dim), f"CNN_high_{layer}/b_{name}": (cnn_dim,)}
        for direction in range(2):
            prefix = f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"
            shapes |= {f"{prefix}/{name}": shape for name, shape in cell_shapes.items()}
    directory.mkdir(exist_ok=True)
    with h5py.File(directory / "tiny_weights.hdf5", "w") as file:
        for name, shape in shapes.items():
            file[name] = rng.standard_normal(shape, np.float32) / np.float32(min(shape) ** 0.5)
    lstm = {"dim": cell_dim, "projection_dim": projection_dim, "n_layers": 2, "cell_clip": 3, "proj_clip": 3}
    cnn = {"embedding": {"dim": char_dim}, "filters": filters, "n_highway": 2, "max_characters_per_token": 50}
    options = {"lstm": lstm | {"use_skip_connections": True}, "char_cnn": cnn | {"activation": "relu"}}
    (directory / "tiny_options.json").write_text(json.dumps(options))
    return directory
