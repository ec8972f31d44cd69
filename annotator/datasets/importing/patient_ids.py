"""Estimate from its text whether a name identifies a person."""

import re
from collections.abc import Collection
from enum import IntEnum

from annotator.datasets.importing.directory_names import MASK_WORDS, PHOTO_WORDS

_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t(ember)?)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_DAY_NUMBER, _MONTH_NUMBER = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])"
_YEAR, _RECENT_YEAR = r"(19|20)\d\d", r"20(1[5-9]|2\d|3[0-5])"
_SEPARATOR = r"[ _./-]"
_TIME = r"([ _t-]*\d\d([:._h-]?\d\d){1,2})?"
_DATE = re.compile(
    rf"({_YEAR}{_SEPARATOR}{_MONTH_NUMBER}({_SEPARATOR}{_DAY_NUMBER})?"
    rf"|{_DAY_NUMBER}{_SEPARATOR}{_DAY_NUMBER}{_SEPARATOR}({_YEAR}|\d\d)"
    rf"|{_MONTH_NUMBER}{_SEPARATOR}{_RECENT_YEAR}"
    rf"|(\d{{1,4}}(st|nd|rd|th)?{_SEPARATOR}*)?{_MONTH}([ _.,-]*({_YEAR}|\d\d?)(?!\d)){{1,2}}"
    rf"|\d{{1,4}}(st|nd|rd|th)?{_SEPARATOR}*{_MONTH}"
    rf"|{_RECENT_YEAR}{_SEPARATOR}?[wq]\d\d?){_TIME}"
)
_MONTH_DAY = r"(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
# One id in a list may have such a form by chance, so these count only if all names have one.
_AMBIGUOUS_VISIT = re.compile(
    rf"(20[0-3]\d{_MONTH_DAY}|(2[1-9]|3[0-5]){_MONTH_DAY}|[0-3]\d[0-3]\d{_RECENT_YEAR}){_TIME}"
    rf"|{_RECENT_YEAR}(0[1-9]|1[0-2])?|[vw]{_SEPARATOR}?\d\d?|t{_SEPARATOR}?\d|{_MONTH}"
    rf"|(?=\d\d.\d\d$)({_DAY_NUMBER}{_SEPARATOR}{_MONTH_NUMBER}|{_MONTH_NUMBER}{_SEPARATOR}{_DAY_NUMBER})"
)
_TIME_POINTS = (
    r"(day|week|wk|month|year|visit|session|encounter|appointment|time ?point|follow ?up|fu"
    r"|tag|woche|besuch|jour|semaine|visite|d[ií]a|semana|visita|giorno|settimana)s?"
)
_EMBEDDED_VISIT = re.compile(
    rf"(?<![^\W_])({_TIME_POINTS}{_SEPARATOR}?\d+|{_RECENT_YEAR}\D\d\d?\D\d\d?日?"
    rf"|{_DAY_NUMBER}{_SEPARATOR}{_DAY_NUMBER}{_SEPARATOR}{_RECENT_YEAR}|\d\d?\.\d\d?\.\d\d)(?![^\W_])"
    rf"|(?<!\d){_RECENT_YEAR}{_MONTH_DAY}[ _-]+\D|\D[ _-]{_RECENT_YEAR}{_MONTH_DAY}(?!\d)"
)
_SITE_WORDS = (
    r"(site|clinic|hospital|ward|cent(er|re)|study|trial|cohort|group|batch|part|fold|set)s?"
)
_SURNAMES = re.compile(r"(day|ward|head|hand|back|foot|burns?|new|close|case)([ _,]+[a-z]\.?)*")
_DESCRIPTOR_WORDS = "|".join(
    [
        _TIME_POINTS,
        r"(mon|tues|wednes|thurs|fri|satur|sun)day|morning|evening|baseline|screening|admission",
        r"discharge|initial|final|first|second|third|last|before|after|(pre|post)(op)?|follow|up",
        r"aufnahme|entlassung|vorher|nachher|avant|apr[eè]s|antes|despu[eé]s|ingreso|dopo",
        r"treatment|control|healed|healing|debridement|dressing|surgery",
        r"review|assessment|change|pod|one|two|three|four|st|nd|rd|th|lt|rt|great|big|little|media",
        r"left|right|links|rechts|upper|lower|front|back|side|medial|lateral|dorsal|plantar",
        r"(ant|post)erior|proximal|distal|foot|feet|forefoot|midfoot|hallux|sole|malleolus|calf",
        r"(heel|toe|ankle|leg|shin|knee|thigh|hip|buttock|arm|forearm|elbow|wrist|hand|finger)s?",
        r"sacrum|sacral|coccyx|ischium|trochanter|abdomen|chest|breast|trunk|torso|shoulder",
        r"neck|face|head|scalp|groin|skin|body",
        r"(wound|ulcer|burn|scar|melanoma)s?|dfu|vlu|diabetic|venous|arterial|pressure|surgical",
        r"nevus|nevi|benign|malignant|normal|healthy|infected|deep|superficial|stage|grade|class",
        _SITE_WORDS,
        r"with|without|ruler|scale|flash|nurse|doctor|podiatrist",
        r"img|dsc[fn]?|dcim|pxl|mvimg|imgp|cimg|dji|gopr|apple|canon|nikon|iphone|ipad|phone",
        r"camera|whatsapp|screenshot|scan|dermoscop(y|ic)|clinical|close|closeup|overview|thermal",
        r"new|old|misc|unsorted|unknown|folder|copy|backup|exports?|uploads?|data(set)?",
        r"(patient|subject|case|participant)s?",
        MASK_WORDS,
        PHOTO_WORDS,
    ]
)
_DESCRIPTOR_WORD = re.compile(_DESCRIPTOR_WORDS)
_EXPLICIT_ID = re.compile(
    r"(p|pt|pat|pid|patient|paciente|sub|subj|subject|participant|case|mrn|id)[ _.#-]*\d+"
    r"|(patient|subject|participant|case)[ _-][a-z]|(dfu|vlu)[ _-]?\d\d+"
)
_CAMERA_NAME = re.compile(
    r"(img|dsc[fn]?|pxl|mvimg|imgp|cimg|dji|gopr)[_-]?(e?\d{4,5}|20\d{6}[_-](wa)?\d+)( ?\(\d+\))?"
)
_SCIENTIFIC_NOTATION = re.compile(r"-?\d+([.,]\d+)?e[+-]\d+", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#+|#[A-Z/0!?_]+[!?]|Err:\d+")
_SPREADSHEET_PRECISION = 15  # significant digits of a number
_DISPLAY_PRECISION, _DISPLAY_WIDTH = 6, 11  # longer numbers are displayed as 1.23457E+11


class IdLikelihood(IntEnum):
    """How strongly a name suggests a patient."""

    DESCRIPTOR = 0  # 2026-01-10, week 1, left heel, IMG
    ORDINAL = 1  # 2, V1, 20260110
    NAME = 2  # Anna
    CODE = 3  # 4711, AB123
    EXPLICIT = 4  # P001, patient 7


def is_descriptor(name: str) -> bool:
    """Return whether `name` states only a date, visit, body site, diagnosis, clinic or camera."""
    text = name.casefold().strip()
    if _EXPLICIT_ID.search(text) and any(
        _EXPLICIT_ID.fullmatch(token) for token in (text, *re.split(r"[ _.-]", text))
    ):
        return False
    if _DATE.fullmatch(text) or re.fullmatch(rf"{_SITE_WORDS}{_SEPARATOR}*\d+", text):
        return True
    # A long number identifies, as in `DFU-0042`, unless it is a date or a camera's counter.
    if re.search(r"\d{3}", text) and not re.search(
        rf"{_RECENT_YEAR}(?![ _-]\d{{3}}$)|^\d{{3}}[a-z]{{5}}$|^(img|dsc|pxl)", text
    ):
        return False
    words = re.findall(r"[^\W\d_]{2,}", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return bool(words) and all(_DESCRIPTOR_WORD.fullmatch(word) for word in words)


def is_camera_name(stem: str) -> bool:
    """Return whether `stem` is a camera's prefix with a counter or a time, as `IMG_0001` is."""
    return bool(_CAMERA_NAME.fullmatch(stem.casefold()))


def get_explicit_id(name: str) -> str | None:
    """Return the id with which `name` starts, such as `pt_001` for `PT_001_heel`."""
    match = re.match(rf"(?:{_EXPLICIT_ID.pattern})(?<![ _-][a-z](?=[a-z]))", name.casefold())
    return match[0] if match else None


def has_descriptor_word(name: str) -> bool:
    return strip_descriptors(name) != " ".join(re.split(r"[ _-]+", name))


def get_identifying_part(name: str) -> str | None:
    """Return what identifies the person in `name`: `P001` for `P001_V2` or `P001 left`.

    None if that is a number which is counted apart for each prefix, as in `DFU-001` and `VLU-001`.
    """
    first, _, remainder = re.sub(r"[ _-]+", " ", name.strip(), count=1).partition(" ")
    is_site_and_number = first.isdigit() and remainder.isdigit() and len(remainder) < 6
    if get_id_likelihood(first) >= IdLikelihood.CODE and not is_site_and_number:
        return first if get_id_likelihood(remainder) < IdLikelihood.CODE else name
    identifying_part = strip_descriptors(name)
    return None if identifying_part.isdigit() or not identifying_part else identifying_part


def get_id_likelihood(name: str) -> IdLikelihood:
    text = name.casefold().strip()
    if get_explicit_id(text):
        return IdLikelihood.EXPLICIT
    is_dated_visit = re.fullmatch(rf"(?:{_DATE.pattern}) \D+", text)
    if is_descriptor(name) or is_dated_visit:
        return IdLikelihood.DESCRIPTOR
    if re.fullmatch(r"[vwtdm]?\d\d?|[lr]", text) or _AMBIGUOUS_VISIT.fullmatch(text):
        return IdLikelihood.ORDINAL
    return IdLikelihood.CODE if re.search(r"\d{3}", text) else IdLikelihood.NAME


def find_non_patient_names(names: Collection[str]) -> list[str]:
    """Return those of the distinct `names` that describe a photo instead of its patient."""
    texts = [name.casefold().strip() for name in names]
    if _is_time_series(texts) or all(map(_AMBIGUOUS_VISIT.fullmatch, texts)):
        return list(names)
    ambiguous_names = [
        name for name in names if is_descriptor(name) or _EMBEDDED_VISIT.search(name.casefold())
    ]
    non_surnames = [name for name in ambiguous_names if not _SURNAMES.fullmatch(name.casefold())]
    has_plain_names = len(ambiguous_names) < len(names)
    return non_surnames if has_plain_names else ambiguous_names


def _is_time_series(texts: Collection[str]) -> bool:
    """Return whether `texts` look like time points.

    `D0, D1` or `D1, D7, D14`: patients are numbered from 1, and mostly without gaps.
    """
    if not all(re.fullmatch(r"[tdm]\d\d?", text) for text in texts):
        return False
    numbers = [int(text[1:]) for text in texts]
    return 0 in numbers or (1 in numbers and max(numbers) > 2 * len(numbers))


def strip_descriptors(name: str) -> str:
    """Return `name` without its descriptor words: `P001` for `P001_left_heel`."""
    tokens = re.split(r"[ _-]+", name)
    return " ".join(token for token in tokens if not _DESCRIPTOR_WORD.fullmatch(token.casefold()))


def find_corrupted_ids(ids: Collection[str]) -> set[str]:
    """Return those of a table's `ids` that a spreadsheet has rounded or converted."""
    corrupted = {
        text
        for text in ids
        if _SCIENTIFIC_NOTATION.fullmatch(text)
        or _SPREADSHEET_ERROR.fullmatch(text)
        or (_DATE.fullmatch(text.casefold()) and re.search(rf"(?i){_MONTH}|/|\d{{4}}-..-", text))
    }
    for precision, width in [
        (_DISPLAY_PRECISION, _DISPLAY_WIDTH),
        (_SPREADSHEET_PRECISION, _SPREADSHEET_PRECISION),
    ]:
        numbers = [text for text in ids if re.fullmatch(rf"[1-9][0-9]{{{width},99}}", text)]
        if all(_is_rounded(text, precision) for text in numbers):
            corrupted.update(numbers)
    return corrupted


def _is_rounded(digits: str, precision: int) -> bool:
    """Return whether `digits` has at most `precision` significant digits.

    The table reader gives the exact value of a float, whose last digits need not be zeros.
    """
    rounded = float(f"{int(digits):.{precision - 1}e}")
    return not digits[precision:].strip("0") or int(rounded) == int(digits)
