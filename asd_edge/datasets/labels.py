"""Parse a recording's path into a `ParsedPath`: its label and split."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

Label = Literal["normal", "anomalous"]

_ANOMALOUS_TOKENS = frozenset(
    """abnormal abnormals abnormality anomalous anomaly anomalies anom outlier outliers fault faults
    faulty faulted defect defects defective bad broken damage damaged fail fails failed failing
    failure failures malfunction malfunctioning unhealthy ng nok nio worn cracked leaking leaky
    clogged misaligned misalignment unbalance unbalanced imbalance imbalanced cavitation
    defekt fehler fehlerhaft kaputt schlecht anormal anomalie défaut defaut falla fallo
    異常 异常 故障 不良""".split()
)
_NORMAL_TOKENS = frozenset(
    "normal normals good healthy ok okay nominal faultless intact undamaged gut 正常 良品".split()
)
# Matches in space-separated tokens. A project name, such as "anomaly detection", is no label.
_LABEL_PATTERN = re.compile(
    r"\b(?:(no|not|non|without|nicht|kein|niet|nao|não|не) )?"
    rf"({'|'.join(_ANOMALOUS_TOKENS | _NORMAL_TOKENS)})\b"
    r"(?! detection| detector| diagnosis| monitoring)( free\b)?"
)
_TEST_TOKENS = frozenset("test tests testing testset validation val holdout".split())
_TRAIN_TOKENS = frozenset("train training trainset learn".split())
_STOP_WORDS = frozenset(
    """sound sounds audio data set clips samples recordings files wav wavs condition operation
    ind cnt source target rename""".split()
)
_MAX_LABEL_TOKEN_COUNT = 3
_TOKEN_PATTERN = re.compile(r"[A-Z]+(?![a-zà-ÿ])|[A-Z]?[^\W\d_A-Z]+|\d+")
# Labels that match without a separator, as in "faultybearing", but not in "subnormal".
_EMBEDDED_LABEL_PATTERN = re.compile(
    "(abnormal|anomalous|faulty|broken|(?<!un)damaged|(?:^|(?<=....))(?:healthy|normal(?!i)))"
)
# Case matters, since `AB_normal` and `pump_n_ok` name machines.
_NOT_OK_PATTERN = re.compile(
    r"(?<![^\W_])(([Aa]b|un|pas|nie)[-_ ](?i:normal|healthy|ok)|[nN][-_ ](OK|[iI]O)"
    r"|(?i:n\.?(ok|i\.?o)))(?![a-z])"
)
_GERMAN_OK_PATTERN = re.compile(r"(?<![^\W\d_])i\.?O(?![A-Za-z])")
# UUIDs, hashes and other random IDs, which can contain "bad" or "ng" by chance.
RANDOM_ID_PATTERN = re.compile(
    r"(?i:[\da-f]{8}(-[\da-f]{4,12}){4})|(?<![a-z\d])(?!.{0,2}[g-z]{3})(\d+[a-z]{1,3}){3,}\d*"
    r"|(?i:(?<![a-z\d])(?!bad\d+(?![a-z\d]))(?=[a-f]*\d)[\da-f]{8,}(?![a-z\d]))"
    r"|\btmp(?!_|\w*[a-z]{5})\w{8}\b"  # From Python's tempfile.
)
# In a DCASE file name, free-form attributes of the recording setup follow the clip number.
_DCASE_ATTRIBUTES_PATTERN = re.compile(r"^(section_\d\d_\w+?_normal_\d+)_.*", re.IGNORECASE)


class ParsedName(NamedTuple):
    """The label and split in one directory name or file stem."""

    label: Label | None
    split: str | None  # "train" or "test".
    other_tokens: tuple[str, ...]  # Not a label, split or stop word: `north` in `north_faulty`.

    @property
    def is_label_or_split_only(self) -> bool:
        """True for `abnormal` or `test_data`; False for `north_faulty` or `north`."""
        return bool(self.label or self.split) and not self.other_tokens


class ParsedPath(NamedTuple):
    """The fields of one recording. `apply_manifests` sets the last four, and may set `label`."""

    path: Path
    directories: tuple[str, ...]  # Below the scanned directory, outermost first.
    parent: ParsedName  # The last of `directories`.
    label: Label | None
    is_test: bool
    has_stated_label: bool = False
    stated_type: str | None = None
    stated_id: str | None = None
    other_cells: tuple[str, ...] = ()  # Of a manifest with no label column.


def parse_path(path: Path, root: Path = Path()) -> ParsedPath:
    """Return the fields of `path`, ignoring its prefix `root`. Reads nothing from the disk."""
    directories, stem = path.parts[len(root.parts) : -1], path.stem
    names = [*map(parse_name, ["", *directories, _DCASE_ATTRIBUTES_PATTERN.sub(r"\1", stem)])]
    label = min((name.label for name in names if name.label), default=None)
    is_test = any(name.split == "test" for name in names[:-1])
    return ParsedPath(path, directories, names[-2], label, is_test)


def tokenize_name(name: str) -> list[str]:
    """Return the lowercase tokens of `name`, split at separators, digits and capitals."""
    name = _NOT_OK_PATTERN.sub("nok_", RANDOM_ID_PATTERN.sub("0", name))
    tokens = map(str.lower, _TOKEN_PATTERN.findall(_GERMAN_OK_PATTERN.sub("ok_", name)))
    return [part for token in tokens for part in _EMBEDDED_LABEL_PATTERN.split(token) if part]


@lru_cache(4096)
def parse_name(name: str) -> ParsedName:
    """Return the label, split and other tokens of `name`, a directory name or a file stem."""
    text = " ".join(tokenize_name(name))
    labels: list[Label] = [
        "anomalous" if (token in _ANOMALOUS_TOKENS) ^ bool(negation or free) else "normal"
        for negation, token, free in _LABEL_PATTERN.findall(text)
    ]
    label = min(labels, default=None)  # "anomalous" takes precedence.
    other_tokens = [t for t in _LABEL_PATTERN.sub("", text).split() if t not in _STOP_WORDS]
    for split, split_tokens in ("test", _TEST_TOKENS), ("train", _TRAIN_TOKENS):
        if other_tokens and split_tokens.issuperset(other_tokens):  # "test rig" is a machine.
            return ParsedName(label, split, ())
    return ParsedName(label, None, tuple(other_tokens))


def parse_root_label(directory: Path) -> Label | None:
    """Return the label of a scanned `directory`. A name with more tokens may be a project's."""
    label, _, other_tokens = parse_name(directory.name)
    is_short = len(tokenize_name(directory.name)) <= _MAX_LABEL_TOKEN_COUNT
    return label if (is_short if label == "anomalous" else not other_tokens) else None
