"""The papers that describe the methods, by the names under which a text cites them."""

PAPERS = {
    "Anisimova & Yang 2007": (
        "Anisimova M, Yang Z (2007). Multiple hypothesis testing to detect lineages under positive "
        "selection that affects only a few sites. Molecular Biology and Evolution 24:1219–1228."
    ),
    "Benjamini & Hochberg 1995": (
        "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical and powerful "
        "approach to multiple testing. Journal of the Royal Statistical Society, Series B 57:289–300."
    ),
    "Bielawski & Yang 2004": (
        "Bielawski JP, Yang Z (2004). A maximum likelihood method for detecting functional divergence at "
        "individual codon sites, with application to gene family evolution. Journal of Molecular Evolution "
        "59:121–132."
    ),
    "Goldman & Yang 1994": (
        "Goldman N, Yang Z (1994). A codon-based model of nucleotide substitution for protein-coding DNA "
        "sequences. Molecular Biology and Evolution 11:725–736."
    ),
    "Holm 1979": (
        "Holm S (1979). A simple sequentially rejective multiple test procedure. Scandinavian Journal of "
        "Statistics 6:65–70."
    ),
    "Kosakovsky Pond & Frost 2005": (
        "Kosakovsky Pond SL, Frost SDW (2005). Not so different after all: a comparison of methods for "
        "detecting amino acid sites under selection. Molecular Biology and Evolution 22:1208–1222."
    ),
    "Kosakovsky Pond et al. 2010": (
        "Kosakovsky Pond S, Delport W, Muse SV, Scheffler K (2010). Correcting the bias of empirical "
        "frequency parameter estimators in codon models. PLoS ONE 5:e11230."
    ),
    "Lucaci et al. 2021": (
        "Lucaci AG, Wisotsky SR, Shank SD, Weaver S, Kosakovsky Pond SL (2021). Extra base hits: widespread "
        "empirical support for instantaneous multiple-nucleotide changes. PLoS ONE 16:e0248337."
    ),
    "Murrell et al. 2012": (
        "Murrell B, Wertheim JO, Moola S, Weighill T, Scheffler K, Kosakovsky Pond SL (2012). Detecting "
        "individual sites subject to episodic diversifying selection. PLoS Genetics 8:e1002764."
    ),
    "Murrell et al. 2015": (
        "Murrell B, Weaver S, Smith MD, et al. (2015). Gene-wide identification of episodic selection. "
        "Molecular Biology and Evolution 32:1365–1371."
    ),
    "Muse & Gaut 1994": (
        "Muse SV, Gaut BS (1994). A likelihood approach for comparing synonymous and nonsynonymous "
        "nucleotide substitution rates, with application to the chloroplast genome. Molecular Biology and "
        "Evolution 11:715–724."
    ),
    "Saitou & Nei 1987": (
        "Saitou N, Nei M (1987). The neighbor-joining method: a new method for reconstructing phylogenetic "
        "trees. Molecular Biology and Evolution 4:406–425."
    ),
    "Selberg et al. 2024": (
        "Selberg A, et al. (2024). Minus the error: estimating dN/dS and testing for natural selection in "
        "the presence of residual alignment errors. bioRxiv, doi:10.1101/2024.11.13.620707."
    ),
    "Simes 1986": (
        "Simes RJ (1986). An improved Bonferroni procedure for multiple tests of significance. Biometrika "
        "73:751–754."
    ),
    "Smith et al. 2015": (
        "Smith MD, Wertheim JO, Weaver S, Murrell B, Scheffler K, Kosakovsky Pond SL (2015). Less is more: "
        "an adaptive branch-site random effects model for efficient detection of episodic diversifying "
        "selection. Molecular Biology and Evolution 32:1342–1353."
    ),
    "Swanson et al. 2003": (
        "Swanson WJ, Nielsen R, Yang Q (2003). Pervasive adaptive evolution in mammalian fertilization "
        "proteins. Molecular Biology and Evolution 20:18–20."
    ),
    "Venkat et al. 2018": (
        "Venkat A, Hahn MW, Thornton JW (2018). Multinucleotide mutations cause false inferences of "
        "lineage-specific positive selection. Nature Ecology & Evolution 2:1280–1288."
    ),
    "Weadick & Chang 2012": (
        "Weadick CJ, Chang BSW (2012). An improved likelihood ratio test for detecting site-specific "
        "functional divergence among clades of protein-coding genes. Molecular Biology and Evolution "
        "29:1297–1300."
    ),
    "Weber et al. 2021": (
        "Weber CC, Perron U, Casey D, Yang Z, Goldman N (2021). Ambiguity coding allows accurate inference "
        "of evolutionary parameters from alignments in an aggregated state-space. Systematic Biology "
        "70:21–32."
    ),
    "Wertheim et al. 2015": (
        "Wertheim JO, Murrell B, Smith MD, Kosakovsky Pond SL, Scheffler K (2015). RELAX: detecting relaxed "
        "selection in a phylogenetic framework. Molecular Biology and Evolution 32:820–832."
    ),
    "Wisotsky et al. 2020": (
        "Wisotsky SR, Kosakovsky Pond SL, Shank SD, Muse SV (2020). Synonymous site-to-site substitution "
        "rate variation dramatically inflates false positive rates of selection analyses: ignore at your "
        "own peril. Molecular Biology and Evolution 37:2430–2439."
    ),
    "Wong et al. 2004": (
        "Wong WSW, Yang Z, Goldman N, Nielsen R (2004). Accuracy and power of statistical methods for "
        "detecting adaptive evolution in protein coding sequences and for identifying positively selected "
        "sites. Genetics 168:1041–1051."
    ),
    "Yang 1994": (
        "Yang Z (1994). Maximum likelihood phylogenetic estimation from DNA sequences with variable rates "
        "over sites: approximate methods. Journal of Molecular Evolution 39:306–314."
    ),
    "Yang 1995": (
        "Yang Z (1995). A space-time process model for the evolution of DNA sequences. Genetics 139:993–1005."
    ),
    "Yang 1998": (
        "Yang Z (1998). Likelihood ratio tests for detecting positive selection and application to primate "
        "lysozyme evolution. Molecular Biology and Evolution 15:568–573."
    ),
    "Yang & Nielsen 2008": (
        "Yang Z, Nielsen R (2008). Mutation-selection models of codon substitution and their use to "
        "estimate selective strengths on codon usage. Molecular Biology and Evolution 25:568–579."
    ),
    "Yang et al. 2000": (
        "Yang Z, Nielsen R, Goldman N, Pedersen AMK (2000). Codon-substitution models for heterogeneous "
        "selection pressure at amino acid sites. Genetics 155:431–449."
    ),
    "Yang et al. 2005": (
        "Yang Z, Wong WSW, Nielsen R (2005). Bayes empirical Bayes inference of amino acid sites under "
        "positive selection. Molecular Biology and Evolution 22:1107–1118."
    ),
    "Zhang et al. 2005": (
        "Zhang J, Nielsen R, Yang Z (2005). Evaluation of an improved branch-site likelihood method for "
        "detecting positive selection at the molecular level. Molecular Biology and Evolution 22:2472–2479."
    ),
}


def cited_in(text: str) -> list[str]:
    """List the papers that a text cites, in alphabetical order."""
    return [paper for name, paper in PAPERS.items() if f"({name}" in text or f"; {name}" in text]
