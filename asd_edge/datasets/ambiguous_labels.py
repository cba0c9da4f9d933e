"""Reject names that may be unknown labels, so that no anomalous clip is used as normal data."""

import re
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path

from dateutil.parser import parserinfo

from asd_edge.audio.group_difference import find_distinct_pair
from asd_edge.audio.tables.options import TableOptions
from asd_edge.datasets.labels import RANDOM_ID_PATTERN, ParsedPath, parse_name, tokenize_name
from asd_edge.datasets.speeds import find_speeds
from asd_edge.errors import DataError

# Longest first, for a pattern. The names of `calendar` would depend on the locale.
_MONTHS = sorted(chain(*parserinfo.MONTHS), key=len, reverse=True)
# Operating modes, times, counters and microphone positions.
_CONDITIONS = frozenset(
    """idle load loaded unloaded full half low mid medium high slow fast speed rpm mode gear stage
    cold warm hot on off start startup running stopped forward reverse steady day week weekend
    days weekday month year hour today yesterday morning noon afternoon evening night am pm utc
    early late spring summer autumn fall winter shift session batch lot run take part visit
    recording rec trial round cycle id copy baseline raw mic microphone channel ch track tr position
    pos left right front back top bottom near far""".split()
) | {name.lower() for name in chain(_MONTHS, *parserinfo.WEEKDAYS)}
# A date and time, a quantity, a copy's number, a stereo side, or a condition of several tokens.
_CONDITION_PATTERN = re.compile(
    r"(?i)(?<!\d)(((?<![a-z])\d\d?([-._ ]?\d\d|[-.]\d)[-._ ]?)?(19|20)\d\d([-./年月]w?\d\d?){0,2}"
    r"|\d{6}|(\d|at )\d(?=[-.:h]\d\d))([-_.:+ thm]?\d\d)*(\.\d+)?(?!\d)[sz]?"
    rf"|\d+[-._ ]?(rpm|hz|bar|percent|%|{'|'.join(_MONTHS)})|\(\d+\)|[-_ ](l|r|lr)$"
    r"|(?<![a-z])(no.?load|(session|batch|run|take|part|shift|mic|pos)[-_ ]?[a-z])(?![a-z])"
)
# Sound cannot distinguish a class directory from a second machine.
_CLASS_PATTERN = re.compile(
    r"(\w+ )?(leak|noisy|rattle|rattling|squeal|squeak|knock|knocking|loose|wear)|(low|no) oil"
    r"|(loose|missing) \w+|before|after|suspect|suspicious|unknown|unlabell?ed|ko"
    r"|(alarm|error|problem|reject)(s|ed)?|positive|negative|class|label|category|mal[oa]|mauvais"
    r"|panne|guasto|\w+er race|\w*(дефект|исправн|정상|고장|불량)\w*|[^\w\s]+"
)
# `unwinder` beside `winder` is a machine.
_NEGATION_PATTERN = re.compile(r"(?i)^(non|nicht|not?|un(?!.*er$)|не|不|非)[\W_]?")


def is_recording_condition(name: str) -> bool:
    """Return whether `name` is a date, an operating mode or a microphone."""
    return not any(_extract_tokens(name))


def reject_label_like_names(root: Path, records: list[ParsedPath]) -> None:
    """Raise DataError if a name is a class, or negates, copies or replaces a normal sibling."""
    siblings, unlabelled = defaultdict(set), defaultdict(set)
    for record in records:
        parts, stem = record.directories, record.path.stem
        # Files are siblings if their names have the same form, as `ok_1` and `rattle_12` do.
        form = re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", stem))
        for level, name in enumerate([*parts, stem]):
            key = parts[:level], form if level == len(parts) else ""
            siblings[key].add(name)
            if not (record.label or record.is_test):
                unlabelled[key].add(name)
    for (parent, form), names in unlabelled.items():
        normal = {
            _extract_tokens(name)[0]: bool(form or parse_name(tokenize_name(name)[0]).label)
            for name in siblings[parent, form]
            if parse_name(name).label == "normal"
        }
        for name in sorted(names) if normal or not form else ():
            words, numbers = _extract_tokens(name)
            # `normal_engine` is a class, but `a_ok` is a machine beside any name without `a`.
            is_label = words not in normal and any(normal[n] or n < words for n in normal)
            is_class = not form and (
                _CLASS_PATTERN.fullmatch(" ".join(filter(str.isalpha, tokenize_name(name))) or name)
                or (words and _NEGATION_PATTERN.sub("", name) in names - {name})
                or (words and (names - {name}) & siblings[(*parent, name), ""])  # A nested layout.
                or (normal and numbers and name.isdigit())
            )
            if is_class or (words and is_label):
                raise _build_error(f"{name!r} in {root.joinpath(*parent)} normal? That name")


def reject_distinct_groups(records: list[ParsedPath], table: TableOptions) -> None:
    """Raise DataError if a token of unlabelled `records` forms a group that sounds different.

    Pass one machine's records, without anomalous and test clips.
    """
    unlabelled = {index for index, record in enumerate(records) if not record.label}
    groups = _list_groups(records) if unlabelled else []
    if groups := [group for group in groups if len(group) < len(records) and group & unlabelled]:
        paths = [record.path for record in records]
        modes = [_CONDITIONS.intersection(tokenize_name(str(path))) for path in paths]
        if pair := find_distinct_pair(paths, groups, find_speeds(paths), modes, table):
            raise _build_error(
                f"both {str(pair[0])!r} and {str(pair[1])!r} normal? Their names or manifest rows "
                "differ in a token, and their groups sound different, so the name"
            )


def _list_groups(records: list[ParsedPath]) -> list[set[int]]:
    """Return the indices of `records` with each word, and with each number that is no counter."""
    by_word = defaultdict(set)
    by_number: dict[tuple[int, int, str], dict[str, set[int]]] = defaultdict(dict)
    for index, record in enumerate(records):
        names = "/".join(record.directories), "/".join([record.path.stem, *record.other_cells])
        for is_file, (words, numbers) in enumerate(map(_extract_tokens, names)):
            for word in words:
                by_word[word].add(index)
            for position, (prefix, number) in enumerate(numbers):
                by_number[is_file, position, prefix].setdefault(number, set()).add(index)
    # Words that occur once are random IDs if there are many, and a counter if they are letters.
    has_ids = sum(len(group) == 1 for group in by_word.values()) > max(4, len(records) / 2)
    groups = [g for w, g in sorted(by_word.items()) if len(g) > 1 or not (has_ids or len(w) == 1)]
    max_file_count = max(Counter(record.directories for record in records).values())
    for (is_file, _, _), values in by_number.items():
        # A counter has several digits, or many values. Numbered directories are a series.
        file_count = min(sum(map(len, values.values())), max_file_count)
        is_counter = max(map(len, values)) > 1 or len(values) ** 2 >= 2 * (file_count - 1)
        if (is_file and not is_counter) or (not is_file and values.keys() == {"0", "1"}):
            groups += values.values()
    return groups


def _extract_tokens(name: str) -> tuple[frozenset[str], list[tuple[str, str]]]:
    """Return the words and symbols of `name` and each (prefix, number), except known ones."""
    text = _CONDITION_PATTERN.sub("_", RANDOM_ID_PATTERN.sub("", name))
    words = set(re.findall(r"[^\w\s./()#-]", text))
    for _, split, tokens in map(parse_name, re.findall(r"[^\W_]*[^\W\d_][^\W_]*", text)):
        unknown = (token for token in tokens if token.isalpha() and token not in _CONDITIONS)
        words.add("test" if split == "test" else "".join(unknown))
    numbers = re.findall(r"([^\W\d_]*)[-_ ]?(\d+)", text.lower())
    return frozenset(words - {""}), [pair for pair in numbers if pair[0] not in _CONDITIONS]


def _build_error(question: str) -> DataError:
    return DataError(
        f"is the audio of {question} may be a label. State each file's label in a manifest.csv "
        "with the columns file and label, or move it into a directory named normal or abnormal"
    )
