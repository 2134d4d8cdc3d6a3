doses <- read.csv("doses.csv")
fit <- lm(response ~ dose, doses)
print(coef(fit))
