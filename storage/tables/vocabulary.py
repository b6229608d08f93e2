"""The words in column names that indicate a quantity, a statistic or a sample property.

The vocabulary is not specific to a program. It is combined with evidence from the values.
"""

import re
from functools import lru_cache
from typing import NamedTuple


def _split_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A table with several measures is read from the one with the highest rank.
_QUANTITY_RANKS = {
    word: rank
    for rank, words in enumerate(
        [
            "count counts reads spectra spec psm psms cov",
            "height ibaq ratio ratios fpkm rpkm methylated unmethylated",
            "intensity intensities area areas abundance abundances quantity quant signal value"
            " values expression expr concentration conc amount response resp tpm cpm rpm rfu ct cq",
            "lfq maxlfq npx beta",
        ],
        start=1,
    )
    for word in words.split()
}
_NORMALISED_WORDS = _split_words("normalized normalised norm corrected")
_SUMMARY_WORDS = _split_words(
    """
    mean average avg ave median med sum total max maximum min minimum combined grouped reference
    variable
    """
)
_STATISTIC_WORDS = _split_words(
    """
    pval pvalue pvals padj qval qvalue fdr pep probability prob score scores significance anova stat
    tstat statistic evalue confidence conf quality similarity correlation rank error stderr se sd
    std stdev stddev deviation variance variability cv rsd snr sn fold foldchange change fc lfc lgp
    mz mass mw weight kda da ppm rt retention ri ccs mobility charge charges pi fwhm width length
    coverage position pos start end stop chr chrom chromosome strand locus cytoband gc id ids
    identifier index idx number num entrez pubchem cid chebi kegg hmdb cas taxonomy taxid accession
    uniprot peptide peptides precursors sequences proteins genes names peaks beads var variation
    noise nbeads aas proteotypic cleavages detection lod loq lloq uloq missing freq frequency
    percent pct flag description comment comments note notes formula adduct annotation decoy
    contaminant # %
    """
)
_STOP_WORDS = _split_words(
    """
    n p q log adj adjusted base raw scaled peak row gene protein precursor fragment ion feature
    compound probe group unique razor spectral time apex top best good calc exact expected
    theoretical observed neutral monoisotopic mol molecular sequence reporter pg eg fg ms of per lo
    hi name first effective tx transcript meta parent product delta study assay range
    """
)
# These also occur in sample names, such as "RT_1", "30 min" and "TCGA-CV-0001".
_AMBIGUOUS_WORDS = _split_words(
    """
    norm total combined reference start stop fold change response resp expr spec note notes conf
    flag variable index number rank detection missing methylated unmethylated
    """
)
_WORDS = {*_QUANTITY_RANKS, *_NORMALISED_WORDS, *_SUMMARY_WORDS, *_STATISTIC_WORDS, *_STOP_WORDS}
_SPECIFIC_WORDS = {x for x in _WORDS - _STOP_WORDS - _AMBIGUOUS_WORDS if len(x) > 3}
_SPECIFIC_WORDS |= {"fdr", "lfq", "tpm", "cpm", "npx", "avg", "lgp", "psm", "%"}
_MAX_COMPOUND_LENGTH = 40
_TOKEN = re.compile(r"(?i)(?:log|ms|top)(?:10|[123])(?!\d)|10(?=lgp)|[^\W\d_]+|\d+|%|#(?! ?\d)")
_CAMEL_CASE_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_STATISTIC_PHRASE = re.compile(r"(?i)(?<![a-z])(adj)?[pqe][\W_]?val|(?<![a-z])[ms]\W[zn](?![a-z])")

CONDITION_NAME = re.compile(
    r"(?i)(r\.|sample[\W_]?)?(class|label|group|condition|treatment|phenotype|diagnosis|status"
    r"|genotype|disease|factor|outcome)(e?s)?([\W_]?(id|name|label|code))?"
)
BATCH_NAME = re.compile(r"(?i)(batch|plex|plate)([\W_]?(id|no|number|name))?\.?")
_PROPERTY_NAME = re.compile(
    r"(?i)((sample|patient|subject|donor|animal|file|run|injection|analytical|body|bio|tech)[\W_]*)?"
    r"(age|sex|gender|bmi|weight|height|time|time[\W_]?point|day|week|visit|dose|stage|grade|year"
    r"|date|site|cent(er|re)|cohort|tissue|race|ethnicity|smok(er|ing)|survival|event|rin|pmi|type"
    r"|rep(licate)?|order|injection|run|well|position|volume|dilution|cage|id|index|no|number"
    r"|sample|patient|subject|donor|pair|block|lane|barcode|lod|[lu]?loq|units?"
    r"|.*[\W_](days|weeks|months|years|status))"
    r"([\W_]*(id|no|number|order|years?|yrs?|days?|months?|h|hours?|k?g|status))?\W*( \(.*\))?"
)
SAMPLE_KEY_NAME = re.compile(
    r"(?i)(\w{1,2}\.)?((raw|data|ms)[\W_]?)?(sample|run|file|replicate|patient|subject|participant"
    r"|donor|specimen|experiment|barcode|array)s?([\W_]?(id|name|identifier|barcode|code))?"
)
FEATURE_KEY_NAME = re.compile(
    r"(?i).*(gene|protein|peptide|precursor|sequence|feature|probe|symbol|mirna|metabolite|compound"
    r"|analyte|assay|target|molecule|lipid|transcript|accession|uniprot|olink|cpg|otu|taxon"
    r"|transition|detector|component|biomarker)\D*"
)
SAMPLE_WORD = re.compile(
    r"(?i)(?<![a-z])(blank|blk|qc|ntc|pool(ed)?|control|ctrl|mock|wt|ko|case|treated|untreated"
    r"|vehicle|dmso|water|buffer|solvent|igg|empty|failed|outlier|rep|sample)(?![a-z])"
)


class Token(NamedTuple):
    start: int
    end: int
    words: tuple[str, ...]  # empty if the token is not in the vocabulary


class ColumnName(NamedTuple):
    text: str
    tokens: list[Token]
    words: frozenset[str]

    @property
    def is_specific(self) -> bool:
        """Whether the name has a word that sample names are unlikely to have."""
        return not self.words.isdisjoint(_SPECIFIC_WORDS)

    @property
    def is_descriptive(self) -> bool:
        """Whether the name describes its values, as "m/z" and "Score A" do."""
        if self.words <= _STOP_WORDS:
            return False
        return self.is_specific or all(token.words for token in self.tokens)

    @property
    def is_statistic(self) -> bool:
        return not self.words.isdisjoint(_STATISTIC_WORDS)

    @property
    def is_summary(self) -> bool:
        return not self.words.isdisjoint(_SUMMARY_WORDS)

    @property
    def is_measure(self) -> bool:
        return bool(self.rank) or self.is_statistic or self.is_summary

    @property
    def is_numbered(self) -> bool:
        return any(self.text[x.start].isdigit() and not x.words for x in self.tokens)

    @property
    def rank(self) -> float:
        """The preference for this measure as a layer's values; 0 if it is not a quantity."""
        ranks = [_QUANTITY_RANKS[word] for word in self.words if word in _QUANTITY_RANKS]
        is_processing_step = bool(self.words) and self.words <= {"raw", "log", *_NORMALISED_WORDS}
        if self.is_statistic or not (ranks or is_processing_step):
            return 0
        # "Abundance count" is a count, and "LFQ intensity" is more than an intensity.
        rank = min(ranks, default=3) if min(ranks, default=3) < 3 else max(ranks, default=3)
        is_extreme = bool(self.words & {"min", "max", "minimum", "maximum"})
        return rank + 0.5 * bool(self.words & _NORMALISED_WORDS) - 0.25 * is_extreme


def parse_name(text: str) -> ColumnName:
    """Split a column name into tokens, and look each up.

    >>> sorted(parse_name("ctrl_1 log2FoldChange").words)
    ['foldchange', 'log']
    """
    tokens = [Token(*x.span(), _find_words(x[0])) for x in _TOKEN.finditer(text)]
    for phrase in _STATISTIC_PHRASE.finditer(text):
        start, end = phrase.span()
        tokens = [
            x._replace(words=("pvalue",)) if x.start < end and x.end > start else x for x in tokens
        ]
    return ColumnName(text, tokens, frozenset([word for x in tokens for word in x.words]))


def is_class_name(text: str) -> bool:
    return bool(CONDITION_NAME.fullmatch(text) or BATCH_NAME.fullmatch(text))


def is_sample_property(text: str) -> bool:
    """Test for the name of a condition, a batch or a phenotype."""
    return is_class_name(text) or bool(_PROPERTY_NAME.fullmatch(text))


@lru_cache(maxsize=4096)
def _find_words(token: str) -> tuple[str, ...]:
    if token.isdigit() or len(token) > _MAX_COMPOUND_LENGTH:
        return ()
    if token[-1].isdigit():  # as in "log2"
        token = token.rstrip("0123456789")
    if words := _split_compound(token.lower()):
        return words
    parts = (part.lower() for part in _CAMEL_CASE_PART.findall(token))
    return tuple(part for part in parts if part in _SPECIFIC_WORDS)


def _split_compound(text: str) -> tuple[str, ...]:
    """Return the vocabulary words that spell ``text``, as in "basemean", or () if none do."""
    if text in _WORDS:
        return (text,)
    splits: dict[int, tuple[str, ...]] = {len(text): ()}
    for start in reversed(range(len(text))):
        ends = [end for end in splits if text[start:end] in _WORDS]
        if ends:
            splits[start] = (text[start : ends[0]], *splits[ends[0]])
    words = splits.get(0, ())
    # Two-letter words alone would spell ordinary names, such as "rise".
    return words if max(map(len, words), default=0) > 2 and len(text) > 4 else ()
