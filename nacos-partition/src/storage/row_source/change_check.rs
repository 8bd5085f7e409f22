//! Choosing the columns that a completion compares by default: those that the handler reads.
//!
//! sqlx cannot list the columns that a `FromRow` type reads. So the first rows of a job are read
//! again with some columns replaced by values of other types, and those that then fail are read.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::db::{DbResult, Driver, Row};
use crate::model::{Key, Page, ScannedRow};
use crate::sql::row_digest::{RowDigest, TypedColumn, names_column};
use crate::sql::statements::reads::select_list::SelectList;
use crate::sql::statements::writes::prepared::build_row_version;
use crate::sql::{DigestSlot, Sql, routing};
use crate::storage::{Table, define_view};

/// A smaller completion always sends its digests, since its rows are often newer than the horizon.
const LARGE_COMPLETION_ROWS: usize = 256;

/// How long large completions send their digests after an unlocked write was rejected.
const DIGEST_PERIOD: Duration = Duration::from_secs(60);

/// Whether the handler's row type can be decoded from a row. Also returns the row.
pub(crate) type RowTest = Box<dyn Fn(Row) -> (bool, Row) + Send + Sync>;

/// How the compared columns are found.
pub(crate) enum ComparedColumns {
    NamedByFilter,
    ReadByType(RowTest),
    Selected,
}

pub(crate) struct ChangeCheckState {
    source: ComparedColumns,
    /// The SQL that names the compared columns, once it is known.
    expressions: Mutex<Option<Arc<[Sql]>>>,
    /// Whether the compared columns are unknown, or were found with another `column_count`.
    is_pending: AtomicBool,
    /// The number of result columns of the latest read.
    column_count: AtomicUsize,
    sends_digests_until: Mutex<Instant>,
}

define_view! {
    /// Maintains the digest of the compared columns.
    ChangeCheck = Table::get_change_check
}

impl Table {
    /// Makes completions skip the rows in which a column of `source` has changed.
    pub async fn enable_change_check(&mut self, source: ComparedColumns) -> DbResult<()> {
        let expressions = match source {
            ComparedColumns::NamedByFilter => {
                let due = self.due.as_ref().map(|due| due.sql.clone());
                Some(Arc::from_iter(
                    due.into_iter().chain([self.build_user_filter()]),
                ))
            }
            _ => None,
        };
        self.schema.digest_slot = Some(Arc::new(DigestSlot {
            is_read_with_keys: expressions.is_some(),
            digest: Mutex::default(),
        }));
        self.change_check = Some(ChangeCheckState {
            source,
            expressions: Mutex::new(expressions.clone()),
            is_pending: AtomicBool::new(expressions.is_none()),
            column_count: AtomicUsize::new(0),
            sends_digests_until: Mutex::new(Instant::now()),
        });
        match expressions {
            Some(expressions) => {
                self.get_change_check()
                    .build_digest(expressions, false)
                    .await
            }
            None => Ok(()),
        }
    }
}

impl ChangeCheck<'_> {
    fn get_expressions(self) -> Option<Arc<[Sql]>> {
        self.change_check.as_ref()?.expressions.lock().clone()
    }

    /// Whether the digest that reads select may lack a column that the handler reads.
    pub(super) fn is_pending(self) -> bool {
        (self.change_check.as_ref()).is_some_and(|state| state.is_pending.load(SeqCst))
    }

    /// Starts another search if `*` has gained or lost a column, which the row type may read.
    pub(super) fn record_column_count(self, column_count: usize) {
        if let Some(state) = &self.change_check
            && !matches!(state.source, ComparedColumns::NamedByFilter)
            && state.column_count.load(SeqCst) != column_count
        {
            self.get_page_reader().expire_select_list();
            state.is_pending.store(true, SeqCst);
            state.column_count.store(column_count, SeqCst);
        }
    }

    /// Builds the digest for the table's current columns. Returns false if there is none to build.
    pub(super) async fn rebuild_digest(self) -> DbResult<bool> {
        match self.get_expressions() {
            Some(expressions) => self.build_digest(expressions, false).await.map(|()| true),
            None => Ok(false),
        }
    }

    /// `is_search_result` is false if `expressions` are the current ones.
    async fn build_digest(self, expressions: Arc<[Sql]>, is_search_result: bool) -> DbResult<()> {
        let (Some(state), Some(slot)) = (&self.change_check, &self.digest_slot) else {
            return Ok(());
        };
        let (pool, (schema, name)) = (&self.database.reads, &self.path);
        let query = self.dialect.build_columns_query(schema, name);
        let (text, mut columns) = (Sql::join(&*expressions, ", "), Vec::<TypedColumn>::new());
        for row in pool.query(query).await?.rows {
            let name = row.get_text(0)?;
            if !self.key.has_column(&name) && names_column(&self, &text, &name) {
                columns.push((name, row.get_text(1)?));
            }
        }

        let has_xmin = self.database.driver == Driver::Postgres
            && self.database.has_rows(build_row_version(&self).1).await?;
        let setting = match slot.is_read_with_keys {
            true => None,
            false => self.get_page_reader().get_select_list().await?.setting,
        };
        // The first of two concurrent searches wins, so that no row's digest changes its meaning.
        let mut current = state.expressions.lock();
        let is_current = match is_search_result {
            true => self.is_pending(),
            false => (current.as_ref()).is_some_and(|it| Arc::ptr_eq(it, &expressions)),
        };
        if is_current {
            *slot.digest.lock() = RowDigest::new(&self, &columns, has_xmin, setting).map(Arc::new);
            *current = Some(expressions);
            state.is_pending.fetch_and(!is_search_result, SeqCst);
        }
        Ok(())
    }

    /// Finds the compared columns with the rows of `page`, which was read without digests. Returns
    /// whether it must be read again. If not, none of its rows can reach the handler.
    pub(super) async fn find_columns(self, page: &mut Page<Row>) -> DbResult<bool> {
        let source = self.change_check.as_ref().map(|state| &state.source);
        let test = match source {
            Some(ComparedColumns::ReadByType(test)) => Some(test),
            _ => None,
        };
        let take_valid_key = |scanned: &mut ScannedRow<Row>| {
            let (is_valid, row) = match (test, scanned.row.take()?) {
                (Some(test), row) => test(row),
                (None, row) => (true, row),
            };
            scanned.row = Some(row);
            is_valid.then(|| scanned.key.clone())
        };
        let keys = Vec::from_iter(page.rows.iter_mut().filter_map(take_valid_key));
        if keys.is_empty() || !self.is_pending() {
            return Ok(!keys.is_empty());
        }
        let select_list = self.get_page_reader().get_select_list().await?;
        let expressions = match test {
            Some(test) => self.find_read_outputs(&select_list, &keys, test).await?,
            None => Some(Vec::new()),
        };
        if let Some(mut expressions) = expressions {
            // A type that rejects no value, such as a map of the columns, may read any of them.
            if expressions.is_empty() {
                expressions.extend(select_list.outputs.iter().map(|it| it.0.clone()));
            }
            self.build_digest(expressions.into(), true).await?;
        }
        Ok(true)
    }

    /// The entries of `select_list` that `test` reads. `None` if all of `keys` have been deleted.
    async fn find_read_outputs(
        self,
        select_list: &SelectList,
        keys: &[Key],
        test: &RowTest,
    ) -> DbResult<Option<Vec<Sql>>> {
        let (mut expressions, mut ranges) = (Vec::new(), Vec::new());
        ranges.push(0..select_list.outputs.len());
        while let Some(range) = ranges.pop() {
            let mut is_read = false;
            for select in select_list.build_probe_selects(&self, &range, keys) {
                let reader = self.get_page_reader();
                let select = routing::append_primary_condition(self.dialect, &select);
                let (rows, _) = reader.load_rows(select, usize::MAX, []).await?;
                if rows.is_empty() {
                    return Ok(None);
                }
                is_read = rows.into_iter().any(|(row, _)| !test(row).0);
                if is_read {
                    break;
                }
            }
            let middle = range.start.midpoint(range.end);
            match range.len() {
                _ if !is_read => {}
                1 => expressions.push(select_list.outputs[range.start].0.clone()),
                _ => ranges.extend([range.start..middle, middle..range.end]),
            }
        }
        Ok(Some(expressions))
    }

    /// Whether a completion of `row_count` rows should rely on PostgreSQL's `xmin`, or on a checksum.
    pub(in crate::storage) fn may_omit_digests(self, row_count: usize) -> bool {
        let is_due = |state: &ChangeCheckState| *state.sends_digests_until.lock() <= Instant::now();
        row_count >= LARGE_COMPLETION_ROWS && self.change_check.as_ref().is_some_and(is_due)
    }

    /// An unlocked write was rejected, possibly because either gave a false positive.
    pub(in crate::storage) fn record_fallback(self) {
        if let Some(state) = &self.change_check {
            *state.sends_digests_until.lock() = Instant::now() + DIGEST_PERIOD;
        }
    }
}
