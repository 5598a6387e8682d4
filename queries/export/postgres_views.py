"""PostgreSQL cannot change the type of a column that a view reads, so such views are dropped and then restored."""

import graphlib

import sqlalchemy as sa

from attnwh.support import AttnwhError

DEPENDENT_VIEWS = """
    SELECT DISTINCT rule.ev_class
    FROM pg_depend AS uses
    JOIN pg_rewrite AS rule ON uses.classid = 'pg_rewrite'::regclass AND uses.objid = rule.oid
    WHERE uses.refclassid = 'pg_class'::regclass AND rule.ev_class != uses.refobjid AND rule.rulename = '_RETURN'"""
VIEWS_OVER_COLUMN = sa.text(f"""{DEPENDENT_VIEWS} AND (uses.refobjid, uses.refobjsubid) IN (
    SELECT attrelid, attnum FROM pg_attribute WHERE attrelid = CAST(:table AS regclass) AND attname = :column)""")
VIEWS_OVER_VIEW = sa.text(f"{DEPENDENT_VIEWS} AND uses.refobjid = :view")

VIEW_DEFINITION = sa.text("""
    SELECT
        oid::regclass::text AS name,
        CASE relkind WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END AS kind,
        coalesce(' WITH (' || array_to_string(reloptions, ', ') || ')', '') AS options,
        rtrim(pg_get_viewdef(oid), ';') AS query,
        relowner::regrole::text AS owner,
        pg_has_role(relowner, 'USAGE') AS is_ours
    FROM pg_class WHERE oid = :view""")
# The statements that give a view back what is attached to it, apart from its grants.
ATTACHED = sa.text("""
    SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = :view
    UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = :view
    UNION ALL SELECT pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = :view AND rulename != '_RETURN'
    UNION ALL
    SELECT format('ALTER VIEW %s ALTER %I SET DEFAULT %s', adrelid::regclass, attname, pg_get_expr(adbin, adrelid))
    FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = :view
    UNION ALL
    SELECT format(
        'COMMENT ON %s %s IS %L', CASE objsubid WHEN 0 THEN object.type ELSE 'COLUMN' END, object.identity, description
    )
    FROM pg_description, pg_identify_object(classoid, objoid, objsubid) AS object
    WHERE classoid = 'pg_class'::regclass AND objoid = :view""")
GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
GRANTS = sa.text(f"""
    SELECT format(
        'GRANT %s %s ON %s TO %s %s', privilege_type, columns, CAST(:name AS text), {GRANTEE},
        CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END
    )
    FROM (
        SELECT '' AS columns, coalesce(relacl, acldefault('r', relowner)) AS acl FROM pg_class WHERE oid = :view
        UNION ALL SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = :view
    ) AS lists, aclexplode(acl)""")
DEFAULT_GRANTEES = sa.text(f"SELECT DISTINCT {GRANTEE} FROM pg_default_acl, aclexplode(defaclacl)")


def rebuilding(connection: sa.Connection, columns: list[tuple[str, str]]) -> tuple[list[str], list[str]]:
    """Return the statements that drop the views over these columns, and the statements that restore them."""
    drop: list[str] = []
    restore: list[str] = []
    for oid in _views_over(connection, columns):
        view = connection.execute(VIEW_DEFINITION, {"view": oid}).one()
        if not view.is_ours:
            raise AttnwhError(
                f"The view {view.name} reads a column whose type must change, and only {view.owner} may make it again. "
                "Export as that role, or have the view dropped first. Nothing was exported."
            )
        drop.insert(0, f"DROP {view.kind} {view.name}")
        restore.append(f"CREATE {view.kind} {view.name}{view.options} AS {view.query}")
        restore.append(f"ALTER {view.kind} {view.name} OWNER TO {view.owner}")
        # A new view gets the database's default privileges, which the old one may not have had.
        restore.append(
            f"REVOKE ALL ON {view.name} FROM {', '.join([view.owner, *connection.scalars(DEFAULT_GRANTEES)])}"
        )
        restore += connection.scalars(GRANTS, {"view": oid, "name": view.name})
        restore += connection.scalars(ATTACHED, {"view": oid})
    return drop, restore


def _views_over(connection: sa.Connection, columns: list[tuple[str, str]]) -> list[int]:
    """Return the views that read these columns, directly or not, each after those that it reads."""
    order = graphlib.TopologicalSorter[int]()
    found = [
        oid
        for table, column in columns
        for oid in connection.scalars(VIEWS_OVER_COLUMN, {"table": table, "column": column})
    ]
    for oid in found:  # the list grows during the loop
        order.add(oid)
        for dependent in connection.scalars(VIEWS_OVER_VIEW, {"view": oid}):
            order.add(dependent, oid)
            if dependent not in found:
                found.append(dependent)
    return list(order.static_order())
