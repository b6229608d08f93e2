# Rscript differential.R FEATURES SAMPLES FILE: tests the second half of each table in FILE against
# the first, and overwrites FILE with each feature's fold change and p. Prints the CPU seconds.
suppressMessages(library(limma))
arguments <- commandArgs(TRUE)
shape <- as.integer(arguments[1:2])
values <- readBin(arguments[3], "double", file.size(arguments[3]) / 8)
dim(values) <- c(rev(shape), length(values) / prod(shape))
design <- cbind(1, rep(0:1, each = shape[2] / 2))

test_table <- function(x) {
  is_observed <- colSums(!is.na(x)) > 0
  fit <- eBayes(lmFit(t(x)[is_observed, ], design), trend = TRUE)
  result <- matrix(NaN, shape[1], 2)
  result[is_observed, ] <- cbind(fit$coefficients[, 2], fit$p.value[, 2])
  result
}
seconds <- system.time(results <- suppressWarnings(apply(values, 3, test_table)))
writeBin(as.vector(results), arguments[3])
cat(seconds[["user.self"]])
