# Rscript limma.R FEATURES SAMPLES FILE: prints each feature's adjusted p between two halves.
# FILE holds one table, or an imputed table and then its draws, pooled as in docs/cohorts.md.
suppressMessages(library(limma))
arguments <- commandArgs(TRUE)
shape <- as.integer(arguments[1:2])
values <- readBin(arguments[3], "double", file.size(arguments[3]) / 8)
dim(values) <- c(rev(shape), length(values) / prod(shape))
design <- cbind(1, rep(0:1, each = shape[2] / 2))

fits <- suppressWarnings(apply(values, 3, \(x) eBayes(lmFit(t(x), design)), simplify = FALSE))
point_fit <- fits[[1]]
p <- point_fit$p.value[, 2]
if (length(draws <- fits[-1])) {
  compute_variance <- \(fit) fit$s2.post * fit$stdev.unscaled[, 2]^2
  within <- rowMeans(sapply(draws, compute_variance))
  between <- apply(sapply(draws, \(fit) fit$coefficients[, 2]), 1, var)
  t <- point_fit$coefficients[, 2] / sqrt(pmax(within - between / 2, compute_variance(point_fit)))
  p <- 2 * pt(-abs(t), draws[[1]]$df.total)
}
cat(replace(p.adjust(p, "BH"), is.na(p), 1))
