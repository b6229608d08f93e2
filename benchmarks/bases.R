# Rscript bases.R BASE SETTING FEATURES FILE
# Imputes the features x samples matrix in FILE, in place, and prints the seconds it took.
options(warn = -1)
suppressMessages({ library(impute); library(pcaMethods) })
args <- commandArgs(TRUE)
k <- as.integer(args[2])
x <- matrix(readBin(args[4], "double", file.size(args[4]) / 8), as.integer(args[3]), byrow = TRUE)
x[is.nan(x)] <- NA
impute_matrix <- switch(args[1],
  knn = function() impute.knn(x, k = k)$data,
  svd = function() t(completeObs(pca(t(x), "svdImpute", nPcs = k, verbose = FALSE))),
  bpca = function() completeObs(pca(x, "bpca", nPcs = k, verbose = FALSE)),
  # More steps make llsImpute diverge.
  lls = function() t(completeObs(llsImpute(t(x), k, TRUE, allVariables = TRUE, maxSteps = 1)))
)
time_imputation <- function() {
  start <- Sys.time()
  capture.output(imputed <<- impute_matrix())
  as.numeric(Sys.time() - start, units = "secs")
}
seconds <- time_imputation()
if (seconds < 1) seconds <- median(replicate(5, time_imputation()))
writeBin(as.vector(t(imputed)), args[4])
cat(seconds)
