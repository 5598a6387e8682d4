-- An aggregate: how many equal documents some unequal ones are worth, given each one's size. It is 1 / sum(share^2).
CREATE MACRO effective_documents(size) AS sum(size::DOUBLE) ^ 2 / nullif(sum(size::DOUBLE * size), 0)
