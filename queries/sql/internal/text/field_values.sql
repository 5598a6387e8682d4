-- Each sequence's value of a field that can be a group or a target: FROM internal.field_values('bert', 'label'). The
-- field is the sequences' `label`, or else a key of `meta`, or else `correct` or `predicted` of `predictions`. One row
-- per sequence.
--
-- value: The field's value as text, or NULL.
CREATE MACRO internal.field_values(run_name, field_name) AS TABLE
SELECT
    seq, doc, length,
    CASE
        WHEN field_name = 'label' AND count(label) OVER () > 0 THEN label
        WHEN count(given) OVER () > 0 THEN given
        WHEN field_name = 'correct' THEN correct::VARCHAR
        WHEN field_name = 'predicted' THEN predicted
    END AS value
FROM (
    -- A JSON pointer, so that any character may occur in the field's name.
    SELECT
        seq, doc, length, label,
        json_extract_string(meta, '/' || replace(replace(field_name, '~', '~0'), '/', '~1')) AS given
    FROM main.sequences
    WHERE sequences.run = run_name
)
LEFT JOIN (SELECT seq, correct, predicted FROM main.predictions WHERE predictions.run = run_name) USING (seq)
