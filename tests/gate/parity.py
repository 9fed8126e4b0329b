"""A task and a model with a configurable number of errors."""

from tests.helpers import write_task

CHECK = ["check", "--baseline", "baseline.json"]
MODEL = '''
def encode(texts, wrong=0, right=0, api_key=None):
    """Encode each text's label, inverted in the first `wrong` validation rows and in the last 20 minus `right`."""
    def get_feature(split, row, label):
        is_inverted = split == "validation" and (int(row) < wrong or int(row) >= 180 + right)
        return [int(label) ^ is_inverted]
    return [get_feature(*text.split()) for text in texts]
'''


def write_parity_task(labels=(0, 1), **fields):
    splits = {
        name: {"text": [f"{name} {row} {row % 2}" for row in range(200)], "label": [*labels] * 100}
        for name in ("train", "validation")
    }
    return write_task(splits, **fields)
