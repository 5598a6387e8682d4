-- Each sequence's value of a field that can be a group or a target: FROM internal.field_values('bert', 'label'). The
-- field is `label`, or a key of `meta`, or else `correct` or `predicted` of `predictions`. One row per sequence.
--
-- value: The field's value as text, or NULL.
CREATE MACRO internal.field_values(run_name, field_name) AS TABLE
SELECT
    seq, doc, length,
    CASE
        WHEN field_name = 'label' THEN coalesce(label, attached_label)
        WHEN count(as_given) OVER () > 0 THEN as_given
        WHEN count(lowered) OVER () > 0 THEN lowered  -- a table's header is read in lower case
        WHEN field_name = 'correct' THEN correct::VARCHAR
        WHEN field_name = 'predicted' THEN predicted
    END AS value
FROM (
    -- A JSON pointer, so that any character may occur in the field's name.
    SELECT
        seq, doc, length, label,
        '/' || replace(replace(field_name, '~', '~0'), '/', '~1') AS pointer,
        json_extract_string(meta, pointer) AS as_given,
        json_extract_string(meta, lower(pointer)) AS lowered
    FROM main.sequences
    WHERE sequences.run = run_name
)
LEFT JOIN (SELECT seq, correct, predicted FROM main.predictions WHERE predictions.run = run_name) USING (seq)
LEFT JOIN (
    SELECT seq, value ->> '$' AS attached_label
    FROM main.sequence_values
    WHERE sequence_values.run = run_name AND lower(name) = 'label'
) USING (seq)
