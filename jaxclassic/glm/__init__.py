"""What linear and logistic regression share: a generalised linear model's fit and its errors.

A family is a `GlmProblem` with a cost of each row's scores, and a `GlmPlan` that names it.
"""
