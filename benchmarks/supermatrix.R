# Rscript supermatrix.R FASTA GENES METHOD
# Prints the method's tree, or NA where it fails. GENES lists each site's gene.
args <- commandArgs(TRUE)
x <- ape::read.dna(args[1], format = "fasta")
compute_tn93 <- function(x) {
  d <- as.matrix(ape::dist.dna(x, "TN93", pairwise.deletion = TRUE))
  d[!is.finite(d)] <- NA
  d
}
drop_incomplete_taxa <- function(d) {
  while (anyNA(d)) {
    worst <- which.max(rowSums(is.na(d)))
    d <- d[-worst, -worst, drop = FALSE]
  }
  d
}
build_sdm_tree <- function() {
  sites <- split(seq_len(ncol(x)), scan(args[2], quiet = TRUE))
  genes <- lapply(sites, function(s) drop_incomplete_taxa(compute_tn93(x[, s])))
  is_usable <- sapply(genes, function(d) nrow(d) > 2 && any(d > 0))
  combined <- do.call(ape::SDM, unname(c(genes[is_usable], lengths(sites[is_usable]))))
  stopifnot(nrow(combined[[1]]) == nrow(x))
  ape::mvrs(combined[[1]], combined[[2]])
}
method <- switch(args[3], bionjs = function() ape::bionjs(compute_tn93(x)), sdm = build_sdm_tree)
invisible(capture.output(tree <- tryCatch(ape::write.tree(method()), error = function(e) "NA")))
cat(tree)
