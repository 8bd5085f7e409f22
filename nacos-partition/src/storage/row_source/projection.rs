//! Describing the job's columns, and caching the select list that their types determine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::execute::{PageReader, finish_load};
use crate::db::{DbConnection, DbError, DbResult};
use crate::model::Projection;
use crate::sql::Sql;
use crate::sql::statements::reads::query::{Access, Query, SizeCheck};
use crate::sql::statements::reads::select_list::{
    SelectList, build_item_select, get_session_check, split_select_list,
};

/// The column types are read again after this long, in case the table was altered.
const SELECT_LIST_TTL: Duration = Duration::from_secs(30);

impl PageReader<'_> {
    pub(super) async fn get_select_list(self) -> DbResult<Arc<SelectList>> {
        if let Some(select_list) = self.get_cached_select_list() {
            return Ok(select_list);
        }
        let (mut conn, is_in_transaction) = self.begin_load([]).await?;
        let select_list = self.get_select_list_on(&mut conn).await?;
        finish_load(conn, is_in_transaction).await?;
        Ok(select_list)
    }

    fn get_cached_select_list(self) -> Option<Arc<SelectList>> {
        let (select_list, expiry) = self.read_state.select_list.lock().clone()?;
        (Instant::now() < expiry).then_some(select_list)
    }

    /// For a transaction: another connection could wait behind an `ALTER TABLE` that waits for `conn`.
    pub(super) async fn get_select_list_on(
        self,
        conn: &mut DbConnection,
    ) -> DbResult<Arc<SelectList>> {
        if let Some(select_list) = self.get_cached_select_list() {
            return Ok(select_list);
        }
        let select_list = Arc::new(Box::pin(self.describe_columns(conn)).await?);
        let expiry = Instant::now() + SELECT_LIST_TTL;
        *self.read_state.select_list.lock() = Some((select_list.clone(), expiry));
        Ok(select_list)
    }

    /// Whether `error` is a missing object or privilege, which must not be recorded as a row's failure.
    /// If so, the next read describes the columns again.
    pub fn check_statement_error(self, error: &DbError) -> bool {
        let is_statement_error = error.is_statement_error();
        if is_statement_error {
            self.expire_select_list();
        }
        is_statement_error
    }

    pub(super) fn expire_select_list(self) {
        if let Some((_, expiry)) = &mut *self.read_state.select_list.lock() {
            *expiry = Instant::now();
        }
    }

    async fn describe_columns(self, conn: &mut DbConnection) -> DbResult<SelectList> {
        let is_default_session = match get_session_check(self.dialect) {
            Some(check) => !conn.query(check).await?.rows.is_empty(),
            None => true,
        };
        let mut items = Vec::new();
        for item in split_select_list(&self) {
            let select = build_item_select(&self, &item);
            items.push((item, conn.describe_columns(select).await?));
        }
        Ok(SelectList::new(&self, &items, is_default_session))
    }

    /// Selects the rows that meet `condition` and the size limit, for a script in a transaction.
    /// It uses the select list of the scan that found them.
    pub(in crate::storage) fn build_transaction_select(
        self,
        condition: &Sql,
        limit: usize,
        projection: Projection,
        has_retry_state: bool,
    ) -> Sql {
        let access = match has_retry_state {
            true => Access::Fetch,
            false => Access::Window,
        };
        let query = Query::new(access, condition.clone(), limit, projection);
        let cached = self.read_state.select_list.lock().clone();
        let select_list = cached.as_ref().map(|(select_list, _)| &**select_list);
        query.build_select(&self, &"TRUE".into(), select_list, SizeCheck::Omit)
    }
}
