"""Whether the cases of +suite=model hold every weight: python -m tests.benchmarks.models [FOLDER ...]

It reads the config files in the folders. Without any, it takes the default config of each causal language model
that transformers has, most of which are those of a published model.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from runner.importers.models.layer_reader import LayerReader
from tests.model_weights import built, in_cases


def outcome(values, reader):
    parts = reader.read(values)
    if isinstance(parts, str):
        return "not read, and says so", parts
    share = in_cases(parts) / built(values)
    if share == 1:
        return "all weights", ""
    return "more, as it reuses weights" if share > 1 else "fewer", f"{share:.4%}, not covered: {parts.left_out}"


def main():
    transformers.logging.set_verbosity_error()
    files = [file for folder in sys.argv[1:] for file in sorted(Path(folder).rglob("*.json"))]
    configs = {file.stem: json.loads(file.read_text()) for file in files}
    counts, reader = Counter(), LayerReader()
    for name, values in (configs or {name: {"model_type": name} for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES}).items():
        kind, detail = outcome(values, reader)
        counts[kind] += 1
        print(f"{name}: {kind} {detail}", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
