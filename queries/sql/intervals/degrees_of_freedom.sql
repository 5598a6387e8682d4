-- The degrees of freedom of an estimate, given its `effective_documents`. That is one fewer than the documents, and at
-- least 1. NULL with one document.
CREATE MACRO degrees_of_freedom(documents) AS CASE WHEN documents > 1 THEN greatest(documents::DOUBLE - 1, 1) END
