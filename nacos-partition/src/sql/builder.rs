//! SQL text, into which a run-time string cannot enter unescaped.

use std::fmt::{self, Write};

use crate::model::{BatchNumber, FencingToken, JobId, NodeId, Phase, RoundNumber};

/// A statement or a part of one, built with [`sql!`].
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sql(String);

/// SQL from a job's attribute, which its author wrote and which is sent unchanged.
#[derive(Clone, Copy)]
pub(crate) struct UserSql<'a>(pub &'a str);

/// A value whose text is safe in a statement. `String` and a borrowed `&str` are not.
pub(crate) trait SqlFragment {
    fn write_sql(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result;
}

/// Formats a [`SqlFragment`].
pub(crate) struct Fragment<'a, T>(pub &'a T);

/// Like `format!`, but each argument is named and is a [`SqlFragment`]. `name` is short for
/// `name = name`. `concat!` keeps the template from capturing other variables.
macro_rules! sql {
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
    ($template:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {
        $crate::sql::Sql::from_escaped(format!(
            concat!($template),
            $($name = $crate::sql::Fragment(&$crate::sql::sql!(@value $name $($value)?))),*
        ))
    };
}
pub(crate) use sql;

impl Sql {
    /// Only for [`sql!`] and the dialect's escaping functions, which a test checks.
    pub fn from_escaped(text: String) -> Self {
        Self(text)
    }

    pub fn join(parts: impl IntoIterator<Item: SqlFragment>, separator: &'static str) -> Self {
        let mut text = String::new();
        for (index, part) in parts.into_iter().enumerate() {
            text.push_str(if index == 0 { "" } else { separator });
            write!(text, "{}", Fragment(&part)).expect("writing to a string cannot fail");
        }
        Self(text)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl From<&'static str> for Sql {
    fn from(text: &'static str) -> Self {
        Self(text.into())
    }
}

impl From<&Sql> for Sql {
    fn from(sql: &Sql) -> Self {
        sql.clone()
    }
}

impl<T: SqlFragment> fmt::Display for Fragment<'_, T> {
    fn fmt(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.write_sql(output)
    }
}

impl<T: SqlFragment> SqlFragment for &T {
    fn write_sql(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::write_sql(self, output)
    }
}

macro_rules! impl_fragment {
    ($value:ident => $text:expr; $($type:ty),+) => {$(
        impl SqlFragment for $type {
            fn write_sql(&self, output: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $value = self;
                fmt::Display::fmt(&$text, output)
            }
        }
    )+};
}

impl_fragment!(value => value; &'static str, u8, u32, u64, u128, usize, i32, i64, i128, f64);
impl_fragment!(value => value.0; Sql, UserSql<'_>);
// A `NodeId` is its stored integer here, and hexadecimal in its `Display`.
impl_fragment!(id => id.0; BatchNumber, FencingToken, JobId, NodeId, Phase, RoundNumber);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn macro_writes_shorthand_and_named_fragments() {
        let (node, keys) = (NodeId(255), Sql::join([1, -2], ","));
        let text = sql!(
            "{node} IN ({keys}) {user} '{{}}'",
            node,
            keys,
            user = UserSql("{x}")
        );
        assert_eq!(text.as_str(), "255 IN (1,-2) {x} '{}'");
    }
}
