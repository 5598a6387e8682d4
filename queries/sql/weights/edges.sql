-- `attention` with the words at both ends. One row per weight.
--
-- @needs stored_weights, small_weights
-- src_form: The attending word.
-- src_upos: Its part of speech.
-- src_special: Its name, if it is a special token.
-- src_lemma: Its lemma.
-- src_word: Its `word` number.
-- src_segment: Which part of a pair or chat it is in, from 0.
-- dst_form: The attended word.
-- dst_upos: Its part of speech.
-- dst_special: Its name, if it is a special token.
-- dst_lemma: Its lemma.
-- dst_word: Its `word` number.
-- dst_segment: Which part it is in.
-- deprel: src's dependency relation, where dst is its parent; else NULL.
-- src_real: Whether src is a real word, and no special token.
-- dst_real: Whether dst is. Filter on these: `dst_special <> 'sep'` loses every real word, since theirs is NULL.
SELECT
    attention.run,
    attention.layer,
    attention.head,
    attention.seq,
    attention.src,
    attention.dst,
    attention.weight,
    attention.dst - attention.src AS delta,
    source.form AS src_form,
    source.upos AS src_upos,
    source.special AS src_special,
    source.lemma AS src_lemma,
    source.word AS src_word,
    target.form AS dst_form,
    target.upos AS dst_upos,
    target.special AS dst_special,
    target.lemma AS dst_lemma,
    target.word AS dst_word,
    CASE WHEN source.parent = attention.dst THEN source.deprel END AS deprel,
    source.special IS NULL AS src_real,
    target.special IS NULL AS dst_real,
    source.segment AS src_segment,
    target.segment AS dst_segment
FROM attention
-- Every weight has both words. LEFT keeps `attention` on the streaming side of the joins.
LEFT JOIN words AS source
    ON source.run = attention.run AND source.seq = attention.seq AND source.idx = attention.src
LEFT JOIN words AS target
    ON target.run = attention.run AND target.seq = attention.seq AND target.idx = attention.dst
