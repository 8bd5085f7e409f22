//! Validating `from_key` and `to_key`, and the failure records of the rows outside them.

use rustc_hash::FxHashSet;

use crate::db::DbResult;
use crate::model::{Key, KeyRange, Projection, RowSelection};
use crate::sql::statements::reads::keys::build_key_select;
use crate::sql::statements::writes::failures::build_postponement;
use crate::storage::Table;
use crate::storage::failures::FailureStore;

impl Table {
    /// Whether a range is set, and the table has no row with `key` inside it.
    pub async fn is_outside_key_range(&self, key: &Key) -> DbResult<bool> {
        let range = self.get_key_range();
        let condition = self.append_key_range(self.build_keys_condition([key]), &range);
        let select = build_key_select(self, &condition, 1, false);
        Ok(range.is_bounded() && !self.database.has_rows(select).await?)
    }

    /// Parses `range`, and has the database validate it: only that knows an enum's labels. The inner
    /// error is a message about an invalid bound.
    pub async fn check_key_range(
        &self,
        range: &KeyRange<String>,
    ) -> DbResult<Result<KeyRange, String>> {
        let problem = format!(
            "`from_key` or `to_key` is not a value of the key `{}`",
            self.spec.key
        );
        let range = match range.parse_keys(self.key.kind, &self.spec.key) {
            Ok(range) if range.is_bounded() => range,
            other => return Ok(other),
        };
        if !self.has_known_labels(&range) {
            return Ok(Err(format!("{problem}: its ENUM has no such label")));
        }
        let condition = self.append_key_range("1 = 0".into(), &range);
        let select = build_key_select(self, &condition, 1, false);
        match self.database.read_rows(select).await {
            Err(error) if error.is_row_error() => Ok(Err(format!("{problem}: {error}"))),
            result => result.map(|_| Ok(range)),
        }
    }
}

impl FailureStore<'_> {
    /// `keys` have due failure records, and a read has not found them to be work. Deletes their
    /// records, but only postpones those of rows that a key range has hidden.
    pub async fn clear_missing_rows(self, keys: &[Key]) -> DbResult<()> {
        let mut hidden_keys = FxHashSet::default();
        if self.has_had_key_range() {
            let (record, _) = self.get_rounds().read_job_record().await?;
            let selection = RowSelection {
                ignores_key_range: true,
                ..self.select_all_work(&record)
            };
            let page = self
                .get_rows()
                .fetch_rows(&selection, keys, Projection::Keys);
            hidden_keys.extend(page.await?.rows.into_iter().map(|row| row.key));
        }
        let (hidden, missing): (Vec<_>, Vec<_>) =
            keys.iter().partition(|key| hidden_keys.contains(key));
        if !hidden.is_empty() {
            let update = build_postponement(&self, &hidden);
            self.database.execute_write(update).await?;
        }
        match missing.is_empty() {
            true => Ok(()),
            false => self.clear_failures(&missing).await,
        }
    }
}
