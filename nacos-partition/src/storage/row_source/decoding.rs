//! Decoding the rows that a `Query` selects.

use super::execute::PageReader;
use crate::db::{DbResult, Row};
use crate::model::{Key, Projection, RetryState, RowDefect, ScannedRow};
use crate::sql::SqlDialect;
use crate::sql::statements::reads::query::MAX_ROW_BYTES;
use crate::storage::prepared_statements::decode_row_version;

impl RowDefect {
    fn from_size(size: usize) -> Self {
        Self::TooLarge(format!(
            "the row has {size} bytes, and the limit is {MAX_ROW_BYTES} bytes ({} MiB); leave its \
             large columns out of `columns`, and read them in the handler",
            MAX_ROW_BYTES >> 20
        ))
    }

    pub fn into_message(self) -> String {
        let (Self::QueryError(message) | Self::TooLarge(message)) = self;
        message
    }
}

impl PageReader<'_> {
    /// Decodes a row of `build_transaction_select`. A script returns text, so `row` is `None` if a
    /// value would decode differently, and must then be read with `select_in_transaction`.
    pub(in crate::storage) fn decode_transaction_row(
        self,
        row: (Row, usize),
        projection: Projection,
        has_retry_state: bool,
    ) -> DbResult<ScannedRow<Row>> {
        let mut scanned = self.decode_row(row, projection, has_retry_state)?;
        scanned.row.take_if(|row| row.requires_binary_protocol());
        Ok(scanned)
    }

    /// Decodes `RowDigest::version` or `RowDigest::value`.
    pub(in crate::storage) fn decode_digest(self, row: &Row, index: usize) -> DbResult<u64> {
        match self.dialect {
            SqlDialect::Sqlite => Ok(row.compute_digest(index..index + 1)),
            _ => row.get_i128(index).map(|version| version as u64),
        }
    }

    pub(super) fn decode_row(
        self,
        (row, byte_count): (Row, usize),
        projection: Projection,
        has_retry_state: bool,
    ) -> DbResult<ScannedRow<Row>> {
        let tenant_index =
            row.len() - usize::from(self.tenant.is_some()) - usize::from(has_retry_state);
        let key_index = tenant_index - 1 - 2 * usize::from(self.group.is_some());
        let tenant = self.tenant.as_ref();
        let tenant = tenant.map_or_default(|column| column.decode_tenant_id(&row, tenant_index));
        let key = self.key.decode_key(&row, key_index)?;
        let (unit, group) = match &self.group {
            None => (key.get_unit(), None),
            Some(column) => {
                let decode = |row: &Row, index| column.decode_any_key(row, index);
                let group = row.get_optional(key_index + 1, decode)?;
                let collation_key = row.get_optional(key_index + 2, Row::get_bytes)?;
                let collation_key = group.as_ref().and(collation_key).map(Key::from);
                let unit = Key::get_group_unit(collation_key.as_ref().or(group.as_ref()));
                (unit, group)
            }
        };
        let retry_state = match has_retry_state {
            true => row.get_optional(row.len() - 1, RetryState::decode)?,
            false => None,
        };
        let mut scanned = ScannedRow {
            key,
            unit,
            group,
            tenant,
            retry_state,
            row: None,
            byte_count,
            version: 0,
            defect: None,
        };
        if self.selects_digest(projection) {
            scanned.version = self.decode_digest(&row, key_index - 1)?;
        }
        match projection {
            Projection::Keys => {}
            Projection::Sizes(_) => match row.get_i64(0)? as usize {
                size @ ..=MAX_ROW_BYTES => scanned.byte_count = size,
                size => scanned.defect = Some(RowDefect::from_size(size)),
            },
            Projection::Rows(_) => {
                self.get_change_check().record_column_count(key_index);
                if self.row_version.is_some() {
                    scanned.version = decode_row_version(&row, key_index - 1)?;
                } else if self.spec.repeat_if_changed {
                    scanned.version = row.compute_digest(0..key_index);
                }
                scanned.row = Some(row);
            }
        }
        Ok(scanned)
    }
}
