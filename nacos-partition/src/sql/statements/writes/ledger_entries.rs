//! Statements on the ledger of a job with an integer key, whose entries may be those of blocks.

use super::ledger;
use crate::model::{Key, LedgerEntry, RoundNumber, list_block_starts};
use crate::sql::{Script, Sql, SqlDialect, TableSchema, sql};

const COLUMNS: &str = "n, b, key_width, key_count, first_key, last_key, content";

/// Inserts `entries`, which have one block size, and the row that lists that size for lookups.
pub(crate) fn push_insert(
    table: &TableSchema,
    script: &mut Script,
    round: RoundNumber,
    entries: &[LedgerEntry],
    ignores_duplicates: bool,
) {
    let (dialect, job) = (table.dialect, table.job_id);
    let (singles, blocks): (Vec<_>, Vec<_>) = entries.iter().partition(|it| it.tag.is_empty());
    if !singles.is_empty() {
        let keys = Vec::from_iter(singles.iter().map(|entry| Key::from(entry.start)));
        let keys = Vec::from_iter(&keys);
        script.push(ledger::build_insert(
            table,
            round,
            &keys,
            ignores_duplicates,
        ));
    }
    let Some(mask) = blocks.first().and_then(|entry| entry.get_block_mask()) else {
        return;
    };
    let rows = blocks.iter().map(|entry| {
        sql!(
            "({job}, {round}, {start}, {tag}, {key_width}, {key_count}, {first_key}, {last_key}, {content})",
            job,
            round,
            start = entry.start,
            tag = dialect.quote_bytes(&entry.tag),
            key_width = entry.key_width,
            key_count = entry.key_count,
            first_key = entry.first_key,
            last_key = entry.last_key,
            content = dialect.quote_bytes(&entry.content)
        )
    });
    script.push(dialect.build_insert_ignore(&sql!(
        "nacos_partition_ledger (job, round_no, {COLUMNS}) \
         VALUES (0, {job}, {mask}, {empty}, NULL, NULL, NULL, NULL, NULL), {rows}",
        COLUMNS,
        job,
        mask,
        empty = dialect.quote_bytes(&[]),
        rows = Sql::join(rows, ", ")
    )));
}

/// Deletes `entries`, which are in the order of their starts. Under stale statistics PostgreSQL may
/// use only the range as an index condition.
pub(crate) fn build_delete(
    table: &TableSchema,
    round: RoundNumber,
    entries: &[&LedgerEntry],
) -> Sql {
    let starts = entries.chunk_by(|left, right| left.start == right.start);
    let terms = entries.iter().filter(|entry| !entry.tag.is_empty());
    let tags = terms.map(|entry| &entry.tag[..]).chain([&[][..]]);
    let singles = entries.iter().filter(|entry| entry.tag.is_empty());
    let condition = sql!(
        "job = {job} AND round_no = {round} AND n BETWEEN {first} AND {last} \
         AND n IN ({starts}) AND b IN ({tags}) AND (content IS NOT NULL OR n IN ({singles}))",
        job = table.job_id,
        round,
        first = entries[0].start,
        last = entries[entries.len() - 1].start,
        starts = Sql::join(starts.map(|entries| entries[0].start), ","),
        tags = Sql::join(tags.map(|tag| table.dialect.quote_bytes(tag)), ","),
        singles = Sql::join(
            singles
                .map(|entry| sql!("{key}", key = entry.start))
                .chain(["NULL".into()]),
            ","
        )
    );
    table.build_delete(
        &"nacos_partition_ledger".into(),
        "PRIMARY",
        Some(&"key_count".into()),
        &condition,
    )
}

/// Selects up to `limit` entries that may hold keys above `after`, up to and including `until`.
pub(crate) fn build_range_query(
    table: &TableSchema,
    round: RoundNumber,
    [after, until]: [i64; 2],
    limit: usize,
) -> Sql {
    let select = sql!(
        "SELECT {COLUMNS} FROM nacos_partition_ledger WHERE job = {job} AND round_no = {round} \
         AND COALESCE(first_key, n) <= {until} AND COALESCE(last_key, n) > {after}",
        COLUMNS,
        job = table.job_id,
        round,
        until,
        after
    );
    let starts = Sql::join(list_block_starts(after), ",");
    let enclosing_blocks = match table.dialect {
        // Under stale statistics, `n IN` would be a filter on all of the round's entries.
        SqlDialect::Postgres => sql!(
            "SELECT np.* FROM unnest('{{{starts}}}'::int8[]) np_start, \
             LATERAL ({select} AND n = np_start OFFSET 0) np",
            starts,
            select
        ),
        _ => sql!("{select} AND n IN ({starts})", select, starts),
    };
    sql!(
        "{enclosing_blocks} UNION ALL {select} AND n > {after} AND n <= {until} LIMIT {limit}",
        enclosing_blocks,
        select,
        after,
        until,
        limit
    )
}

/// Selects up to `limit` entries that follow the one with the start and the tag of `cursor`.
pub(crate) fn build_page_query(
    table: &TableSchema,
    round: RoundNumber,
    cursor: Option<(i64, &[u8])>,
    limit: usize,
) -> Sql {
    let after_cursor = cursor.map_or("TRUE".into(), |(start, tag)| {
        let tag = table.dialect.quote_bytes(tag);
        sql!("n >= {start} AND (n > {start} OR b > {tag})", start, tag)
    });
    sql!(
        "SELECT {COLUMNS} FROM nacos_partition_ledger WHERE job = {job} AND round_no = {round} \
         AND {after_cursor} ORDER BY n, b LIMIT {limit}",
        COLUMNS,
        job = table.job_id,
        round,
        after_cursor,
        limit
    )
}
