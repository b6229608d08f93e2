"""One simulated layer in the layouts of programs that have no entry in the conventions table."""

import numpy as np
import pandas as pd

SAMPLES = ["liver_1", "liver_2", "liver_3", "heart_1", "heart_2", "heart_3"]
GROUPS = [name[:5] for name in SAMPLES]
FEATURE_COUNT = 36


class ProgramLayouts:
    """Each ``write_*`` method returns a file's text, whose values are ``expected``."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        logs = rng.normal(13, 1.6, (FEATURE_COUNT, 1)) + rng.normal(0, 0.35, (FEATURE_COUNT, 6))
        values = np.exp(logs).round(1)
        values[rng.random(values.shape) < 0.08] = np.nan
        self.ids = ["".join(rng.choice(list("BDFGHKLVWXZ"), 5)) for _ in values]
        self.expected = pd.DataFrame(values, self.ids, SAMPLES)

    def draw_floats(self, low, high):
        return self.rng.uniform(low, high, FEATURE_COUNT).round(4)

    def draw_integers(self, low, high):
        return self.rng.integers(low, high, FEATURE_COUNT)

    def draw_like_sample(self):
        return (self.expected.mean(axis=1) * self.draw_floats(0.7, 1.4)).round(1).to_numpy()

    def expand_measure(self, pattern, draw=None, *bounds):
        return {
            pattern.format(name, n + 1): draw(*bounds) if draw else self.expected[name].to_numpy()
            for n, name in enumerate(SAMPLES)
        }

    def draw_columns(self, names):
        """A name's last character gives the type: I(nteger), F(loat), P(robability), T(ext),
        L(abel) or S(ample-like)."""
        draws = {
            "I": lambda: self.draw_integers(1, int(self.rng.choice([5, 40, 3000]))),
            "F": lambda: self.draw_floats(0.5, float(self.rng.choice([20, 100, 900]))),
            "P": lambda: self.draw_floats(0, 1),
            "T": lambda: self.rng.choice(["alpha", "beta gamma"], FEATURE_COUNT),
            "L": lambda: self.ids,
            "S": self.draw_like_sample,
        }
        return {name[:-2]: draws[name[-1]]() for name in names.split("|")}

    def join_columns(self, *blocks, sep="\t"):
        columns = [self.draw_columns(x) if isinstance(x, str) else x for x in blocks]
        return pd.concat(map(pd.DataFrame, columns), axis=1).to_csv(sep=sep, index=False)

    def format_long_table(self, sample_key, feature_columns, value_name, row_columns, sep="\t"):
        features = self.draw_columns(feature_columns)
        frames = [
            pd.DataFrame(
                {sample_key: name, **features, value_name: self.expected[name].to_numpy()}
                | self.draw_columns(row_columns)
            )
            for name in SAMPLES
        ]
        return pd.concat(frames).to_csv(sep=sep, index=False)

    def format_transposed(self, index_name, **properties):
        frame = pd.concat([pd.DataFrame(properties, SAMPLES), self.expected.T], axis=1)
        return frame.rename_axis(index_name).to_csv()

    def write_spectronaut_pivot(self):
        return self.join_columns(
            "PG.ProteinGroups L|PG.Genes T|PG.Qvalue P|PG.MolecularWeight F",
            self.expand_measure(
                "[{1}] {0}.raw.PG.NrOfPrecursorsIdentified", self.draw_integers, 1, 9
            ),
            self.expand_measure("[{1}] {0}.raw.PG.Quantity"),
        )

    def write_spectronaut_long(self):
        return self.format_long_table(
            "R.FileName", "PG.ProteinGroups L|PG.Genes T", "PG.Quantity", "PG.Cscore P"
        )

    def write_proteome_discoverer(self):
        return self.join_columns(
            "Checked T|Protein FDR Confidence: Combined T|Accession L|Exp. q-value: Combined P"
            "|Sum PEP Score F|Coverage [%] I|# Peptides I|# PSMs I|# AAs I|MW [kDa] F|calc. pI F"
            "|Abundance Ratio: (heart) / (liver) F|Abundances (Grouped): liver S"
            "|Abundances (Grouped): heart S",
            self.expand_measure("Abundances (Normalized): F{1}: Sample, {0}"),
            self.expand_measure("Abundance: F{1}: Sample, {0}", self.draw_like_sample),
            self.expand_measure("Abundances Count: F{1}: Sample, {0}", self.draw_integers, 1, 9),
        )

    def write_peaks(self):
        return self.join_columns(
            "Accession L|Protein Group I|Protein ID I|-10lgP F|Coverage (%) I",
            self.expand_measure("Coverage (%) {0}", self.draw_integers, 1, 90),
            self.expand_measure("Area {0}"),
            "#Peptides I|#Unique I",
            self.expand_measure("#Spec {0}", self.draw_integers, 0, 30),
            "PTM T|Avg. Mass I",
        )

    def write_ms_dial(self):
        means = {
            x: self.expected.filter(like=x).mean(axis=1).to_numpy() for x in ("liver", "heart")
        }
        body = self.join_columns(
            {"Alignment ID": range(FEATURE_COUNT)},
            "Average Rt(min) F|Average Mz F|Metabolite name T|Fill % P|Dot product F|S/N average F"
            "|MS/MS spectrum T",
            self.expand_measure("{0}"),
            means,
            {x: self.draw_like_sample() for x in means},
        )
        rows = [
            ["Class", *GROUPS, *["NA"] * 4],
            ["File type", *["Sample"] * 6, *["NA"] * 4],
            ["Injection order", *"123456", *["NA"] * 4],
            ["Batch ID", *"111111", "Average", "Average", "Stdev", "Stdev"],
        ]
        return "".join("\t" * 7 + "\t".join(row) + "\n" for row in rows) + body

    def write_xcms(self):
        return self.join_columns(
            " L|mz F|mzmin F|mzmax F|rt F|rtmin F|rtmax F|npeaks I|liver I|heart I|ms_level I",
            self.expand_measure("{0}.mzML"),
            "isotopes T|pcgroup I",
        )

    def write_compound_discoverer(self):
        return self.join_columns(
            "Name L|Formula T|Annot. DeltaMass [ppm] F|Calc. MW F|m/z F|RT [min] F|Area (Max.) S"
            "|# ChemSpider Results I|mzCloud Best Match F",
            self.expand_measure("Area: {0}.raw (F{1})"),
            "Group Area: liver S|Group Area: heart S|Group CV [%]: liver F|Group CV [%]: heart F",
        )

    def write_progenesis(self):
        body = self.join_columns(
            "Compound L|Neutral mass (Da) F|m/z F|Charge I|Retention time (min) F|Anova (p) P"
            "|Max Fold Change F|Maximum Abundance S|Minimum CV% F",
            self.expand_measure("{0}"),
            self.expand_measure("{0}", self.draw_like_sample),
            sep=",",
        )
        measures = "," * 9 + "Normalised abundance,,,,,,Raw abundance,,,,,\n"
        return measures + "," * 9 + "liver,,,heart,,,liver,,,heart,,\n" + body

    def write_feature_counts(self):
        body = self.join_columns(
            "Geneid L|Chr I|Start I|End I|Strand T|Length I", self.expand_measure("out/{0}.bam")
        )
        return "# Program:featureCounts v2.0.1\n" + body

    def write_deseq2(self):
        return self.join_columns(
            " L|baseMean S|log2FoldChange F|lfcSE P|stat F|pvalue P|padj P",
            self.expand_measure("{0}"),
        )

    def write_limma(self):
        return self.join_columns(
            "ID L", self.expand_measure("{0}"), "logFC F|AveExpr F|t F|P.Value P|adj.P.Val P|B F"
        )

    def write_ballgown(self):
        return self.join_columns(
            "t_name L|chr T|start I|end I|num_exons I|length I",
            self.expand_measure("cov.{0}", self.draw_like_sample),
            self.expand_measure("FPKM.{0}"),
        )

    def write_cuffdiff(self):
        return self.join_columns(
            "tracking_id L|class_code T|length I",
            self.expand_measure("{0}_FPKM"),
            self.expand_measure("{0}_conf_lo", self.draw_like_sample),
            self.expand_measure("{0}_conf_hi", self.draw_like_sample),
        )

    def write_skyline(self):
        return self.format_long_table(
            "Replicate Name",
            "Molecule L|Precursor Mz F|Precursor Charge I",
            "Total Area",
            "Retention Time F|Background F|Peak Rank I",
            ",",
        )

    def write_msstats(self):
        return self.format_long_table(
            "Run", "ProteinName T|PeptideSequence L|PrecursorCharge I", "Intensity", "Qvalue P", ","
        )

    def write_quantstudio(self):
        body = self.format_long_table(
            "Sample Name",
            "Target Name L|Reporter T",
            "CT",
            "Well I|Ct Mean S|Ct SD P|Ct Threshold P|Tm1 F",
        )
        return "* Block Type = 384-Well\n* Chemistry = SYBR\n\n[Results]\n" + body

    def write_metabolon(self):
        return self.join_columns(
            "BIOCHEMICAL L|PATHWAY_SORTORDER I|SUPER_PATHWAY T|COMP_ID I|PLATFORM T|RI I"
            "|MASS F|PUBCHEM I|CHEMSPIDER I",
            self.expand_measure("{0}"),
        )

    def write_el_maven(self):
        return self.join_columns(
            "compound L|metaGroupId I|groupId I|goodPeakCount I|medMz F|medRt F|maxQuality P"
            "|expectedRtDiff P|ppmDiff F|parent F",
            self.expand_measure("{0}"),
        )

    def write_sage(self):
        return self.join_columns(
            "peptide L|charge I|proteins T|q_value P|score P|spectral_angle P",
            self.expand_measure("{0}.mzML"),
        )

    def write_flashlfq(self):
        return self.join_columns(
            "Sequence L|Protein Groups T",
            self.expand_measure("Intensity_{0}"),
            self.expand_measure("Detection Type_{0}", lambda: ["MSMS"] * FEATURE_COUNT),
        )

    def write_tmt_integrator(self):
        return self.join_columns(
            "Index L|NumberPSM I|Gene T|MaxPepProb P|ReferenceIntensity S",
            self.expand_measure("{0}"),
        )

    def write_lipidsearch(self):
        return self.join_columns(
            "LipidIon L|Class T|CalcMz F|BaseRt F",
            self.expand_measure("Area[{0}]"),
            self.expand_measure("Height[{0}]", self.draw_like_sample),
            self.expand_measure("Rt[{0}]", self.draw_floats, 1, 20),
            self.expand_measure("ObsMz[{0}]", self.draw_floats, 300, 900),
        )

    def write_perseus(self):
        lines = self.join_columns(
            self.expand_measure("{0}"), "Peptides I|Mol. weight [kDa] F|Protein names L"
        ).splitlines(True)
        return "".join([lines[0], "#!{Type}E" + "\tE" * 5 + "\tN\tN\tT\n", *lines[1:]])

    def write_workbench(self):
        lines = self.join_columns("Samples L", self.expand_measure("{0}")).splitlines(True)
        return "".join(
            [lines[0], "\t".join(["Factors", *(f"Organ:{x}" for x in GROUPS)]) + "\n", *lines[1:]]
        )

    def write_homer(self):
        return self.join_columns(
            "PeakID L|Chr T|Start I|End I|Peak Score F|Distance to TSS I|Nearest Unigene T|CpG% P",
            self.expand_measure("tags/{0} Tag Count in given bp"),
        )

    def write_diffbind(self):
        return self.join_columns(
            "name L|seqnames T|start I|end I|width I|Conc F|Conc_liver F|Conc_heart F|Fold F"
            "|p.value P|FDR P",
            self.expand_measure("{0}"),
        )

    def write_openms(self):
        return self.join_columns(
            "id L|rt_cf F|mz_cf F|intensity_cf S|charge_cf I|quality_cf P",
            self.expand_measure("rt_{1}", self.draw_floats, 1, 900),
            self.expand_measure("mz_{1}", self.draw_floats, 100, 900),
            self.expand_measure("intensity_{1}"),
        )

    def write_metaboscape(self):
        return self.join_columns(
            "FEATURE_ID L|RT F|PEPMASS F|CCS F|SIGMA_SCORE F|NAME_METABOSCAPE T|MaxIntensity S",
            self.expand_measure("{0}"),
        )

    def write_asari(self):
        return self.join_columns(
            "id_number L|mz F|rtime F|rtime_left_base F|rtime_right_base F"
            "|parent_masstrack_id I|peak_area S|cSelectivity P|goodness_fitting P|snr I"
            "|detection_counts I",
            self.expand_measure("{0}"),
        )

    def write_mageck(self):
        return self.join_columns("sgRNA L|Gene T", self.expand_measure("{0}"))

    def write_mirdeep2(self):
        return self.join_columns(
            "#miRNA L|read_count S|precursor T|total S",
            self.expand_measure("{0}", self.draw_like_sample),
            self.expand_measure("{0}(norm)"),
        )

    def write_biocrates(self):
        return self.format_transposed(
            "Sample Identification",
            **{
                "Plate Bar Code": [1034, 1034, 1034, 1077, 1077, 1077],
                "Sample Type": "Sample",
                "Well Position": [3, 15, 27, 4, 16, 28],
                "Run Number": 1,
                "Sample Volume": 10,
            },
        )

    def write_somascan(self):
        return self.format_transposed(
            "SampleId",
            PlateId="Set A",
            SlideId=[258495800012] * 3 + [258495800004] * 3,
            HybControlNormScale=[0.98, 1.02, 0.9, 1.1, 1.05, 0.97],
            RowCheck="PASS",
            NormScale_20=[1.03, 0.96, 0.91, 1.2, 1.04, 0.99],
        )

    def write_clinical_table(self):
        return self.format_transposed(
            "",
            Diagnosis=[0, 0, 0, 1, 1, 1],
            Age=[61, 48, 70, 55, 39, 66],
            BMI=[22.1, 31.4, 27.0, 24.9, 29.3, 20.8],
        )

    def write_reshape2(self):
        frame = self.expected.rename_axis("Var1").reset_index()
        return frame.melt("Var1", var_name="Var2").to_csv()


PROGRAMS = [
    name.removeprefix("write_") for name in vars(ProgramLayouts) if name.startswith("write_")
]
