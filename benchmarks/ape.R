# Rscript ape.R MATRICES TAXA METHOD
# For each matrix in the file, prints the method's tree, or NA where it fails.
args <- commandArgs(TRUE)
taxa <- as.integer(args[2])
values <- readBin(args[1], "double", file.size(args[1]) / 8)
run_fastme <- function(d) {
  stopifnot(all(d >= 0))  # ape leaves -1 in a missing value that it cannot impute
  dimnames(d) <- list(seq_len(taxa) - 1, seq_len(taxa) - 1)
  ape::fastme.bal(as.dist(d), spr = TRUE)
}
method <- switch(args[3],
  bionjs = ape::bionjs,
  njs = ape::njs,
  additive = function(d) run_fastme(if (anyNA(d)) ape::additive(d) else d),
  ultrametric = function(d) run_fastme(if (anyNA(d)) ape::ultrametric(d) else d)
)
for (offset in seq(0, length(values) - 1, taxa^2)) {
  d <- matrix(values[offset + seq_len(taxa^2)], taxa, dimnames = rep(list(seq_len(taxa) - 1), 2))
  d[!is.finite(d)] <- NA
  capture.output(tree <- tryCatch(ape::write.tree(method(d)), error = function(e) "NA"))
  cat(tree, "\n", sep = "")
}
