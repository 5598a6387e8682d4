"""Matching a corpus's labels to a classifier's. An ambiguous match is an error, never a guess."""

from collections.abc import Collection

from attnwh.support import AttnwhError


def map_labels(labels: Collection[str], called: dict[str, str], names: list[str], given: str | None) -> dict[str, int]:
    """Return the classifier's id for each of the corpus's `labels`. `names` lists the classifier's labels.

    `given` is the value of --label-map, such as `0=NEGATIVE,1=POSITIVE` or `none`. Without it, labels are matched by
    name or by number. `called` has the corpus's names for the labels that are numbers.
    """
    if given == "none" or not labels:
        return {}
    shown = ", ".join(sorted(labels)[:10])
    more = f" and {len(names) - 20:,} more, which may be given by their numbers" if len(names) > 20 else ""
    remedy = (
        f"The corpus has {shown}, and the model {', '.join(names[:20])}{more}. "
        f"Give --label-map, such as {min(labels)}={names[0]},..., or --label-map none to score nothing."
    )
    if given:
        pairs = [item.rpartition("=")[::2] for item in given.split(",")]
        found = {ours.strip(): _id_by_name_or_number(theirs.strip(), names) for ours, theirs in pairs}
        if len(found) < len(pairs) or None in found.values() or not found.keys() >= set(labels):
            raise AttnwhError(f"--label-map must give each of the corpus's labels one of the model's. {remedy}")
        return {label: id for label, id in found.items() if id is not None}
    by_class = {label: id for label, name in called.items() if (id := _id_by_name(name, names)) is not None}
    if len(by_class) == len(labels):
        return by_class
    if any(label != str(id) for label, id in by_class.items()):
        raise AttnwhError(f"The corpus's classes ({', '.join(called.values())}) are not all the model's. {remedy}")
    by_name = {label: id for label in labels if (id := _id_by_name(label, names)) is not None}
    by_number = {label: int(label) for label in labels if label in map(str, range(len(names)))}
    # Without a 0, numbers might count from 1, unless the model itself calls its labels by their numbers.
    numbered = len(by_number) == len(labels) and ("0" in labels or (names[0] == "LABEL_0" and len(names) == 2))
    if len(by_name) == len(labels) and not (numbered and by_number != by_name):
        return by_name
    if numbered and not by_name:
        return by_number
    raise AttnwhError(f"The corpus's labels cannot be matched to the model's with certainty. {remedy}")


def _id_by_name(label: str, names: list[str]) -> int | None:
    for fold in (str, str.casefold):
        ids = [id for id, name in enumerate(names) if fold(name) == fold(label)]
        if len(ids) == 1:
            return ids[0]
    # ImageNet's classes have several names each, such as "tabby, tabby cat", which a folder spells as tabby_cat.
    ids = [id for id, name in enumerate(names) if label.casefold().replace("_", " ") in name.casefold().split(", ")]
    return ids[0] if len(ids) == 1 else None


def _id_by_name_or_number(text: str, names: list[str]) -> int | None:
    named = _id_by_name(text, names)
    return int(text) if named is None and text in map(str, range(len(names))) else named
