# Rscript trees.R ALIGNMENT MAX_TAXA SEED MATRIX_OUT
# Writes a TN93 matrix, and prints the length of fastme.bal's tree and the seconds it took.
# The seed resamples the taxa and the sites.
args <- commandArgs(TRUE)
set.seed(as.integer(args[3]))
writeLines(readLines(args[1]), fasta <- tempfile())
x <- ape::read.dna(fasta, format = "fasta")
x <- x[sort(sample(nrow(x), min(nrow(x), as.integer(args[2])))), ]
x <- x[, sample(ncol(x), replace = TRUE)]
d <- as.matrix(ape::dist.dna(x, "TN93", pairwise.deletion = TRUE))
while (any(undefined <- !is.finite(d))) {
  worst <- which.max(rowSums(undefined))
  d <- d[-worst, -worst]
}
writeBin(as.vector(d), args[4])
start <- Sys.time()
tree <- ape::fastme.bal(as.dist(d), spr = TRUE)
seconds <- as.numeric(Sys.time() - start, units = "secs")
tree$edge.length[] <- 1
edge_counts <- ape::cophenetic.phylo(tree)[rownames(d), rownames(d)]
cat(sprintf("%.15g", c(sum(d * 2^-edge_counts), seconds)))
