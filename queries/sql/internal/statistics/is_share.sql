-- Whether a column of `head_sequences` is a share between 0 and 1, and not a distance or an entropy in bits.
CREATE MACRO internal.is_share(measure) AS measure NOT IN ('distance', 'abs_distance', 'entropy', 'cls_entropy')
