-- The error message for a macro that is given the name of a run which does not exist.
CREATE MACRO internal.no_such_run(name) AS 'There is no run ' || name || '. `attnwh ls` lists the runs.'
