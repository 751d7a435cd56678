"""`tune` and `tune_kernel`: they check their arguments and give the compiler's searches a judge."""
