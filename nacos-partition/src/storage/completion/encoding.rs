//! Storing free text in a PostgreSQL database whose encoding is not UTF-8.
//!
//! The server rejects a whole message for one character that it cannot convert, and has no lossy
//! conversion. The library's MySQL tables are utf8mb4, and SQLite stores any text.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::db::{DbResult, Driver};
use crate::model::CompletionPlan;
use crate::sql::Script;
use crate::sql::statements::writes::{failures::truncate_error, isolation};
use crate::storage::completion::isolation::StatementIsolator;

impl StatementIsolator<'_> {
    /// Replaces each character of `texts` that the database's encoding lacks with `?`.
    pub(in crate::storage) async fn encode_texts(self, texts: &mut [&mut String]) -> DbResult<()> {
        let characters = texts.iter().flat_map(|text| text.chars());
        let characters = BTreeSet::from_iter(characters.filter(|c| self.may_reject(*c)));
        if characters.is_empty() {
            return Ok(());
        }
        let push_select = |script: &mut Script, characters: &[char]| {
            script.push(isolation::build_encoding_test(self.dialect, characters));
            None
        };
        let mut conn = self.writes.acquire().await?;
        conn.query("BEGIN").await?;
        let characters = Vec::from_iter(characters);
        let script = Script::default();
        let result = self.run_isolated(
            &mut conn,
            script,
            characters,
            usize::MAX,
            &push_select,
            None,
        );
        let unsupported = BTreeSet::from_iter(result.await?.rejected.into_iter().map(|(c, _)| c));
        conn.query("ROLLBACK").await?;
        conn.release();
        for text in texts {
            **text = text.replace(|c| unsupported.contains(&c), "?");
        }
        Ok(())
    }

    /// `plan` with errors that the database can store.
    pub(super) async fn encode_errors<'a>(
        self,
        plan: &'a CompletionPlan,
    ) -> DbResult<Cow<'a, CompletionPlan>> {
        let mut characters = plan.failed.iter().flat_map(|it| it.error.chars());
        if !characters.any(|character| self.may_reject(character)) {
            return Ok(Cow::Borrowed(plan));
        }
        let mut plan = plan.clone();
        let mut errors = Vec::from_iter(plan.failed.iter_mut().map(|it| &mut it.error));
        for error in &mut errors {
            error.truncate(truncate_error(error).len());
        }
        self.encode_texts(&mut errors).await?;
        Ok(Cow::Owned(plan))
    }

    /// A NUL is sent as U+FFFD.
    fn may_reject(self, character: char) -> bool {
        self.driver == Driver::Postgres && (character == '\0' || !character.is_ascii())
    }
}
