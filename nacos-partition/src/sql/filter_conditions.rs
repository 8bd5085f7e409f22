//! Splits a job's `filter` into its top-level conditions.

use super::SqlDialect;
use super::lexer::{Token, tokenize};

/// The operands of the operator that binds last, if that is `OR` or `AND`; else the whole filter.
pub(crate) fn split_conditions(filter: &str, dialect: SqlDialect) -> Vec<String> {
    let tokens = Vec::from_iter(tokenize(filter, dialect));
    let tokens = strip_parentheses(&tokens);
    let top_level = list_top_level_indexes(tokens);
    let find_words = |word| {
        let indexes = top_level.iter().copied();
        Vec::from_iter(indexes.filter(|index| is_keyword(tokens, *index, word)))
    };
    // In MySQL `XOR` binds after `AND`, and so does `||` under some values of `sql_mode`.
    let has_pipes = top_level.iter().any(|index| {
        tokens[*index].text == "|" && tokens.get(index + 1).is_some_and(|it| it.text == "|")
    });
    let separators = match find_words("or") {
        indexes if !indexes.is_empty() => indexes,
        _ if dialect.is_mysql_family() && (has_pipes || !find_words("xor").is_empty()) => {
            Vec::new()
        }
        _ => {
            let mut indexes = find_words("and");
            for start in find_words("between") {
                let own = indexes.iter().position(|index| *index > start);
                own.map(|position| indexes.remove(position));
            }
            indexes
        }
    };
    let mut start = 0;
    let extract_condition = |end: usize| {
        let condition = trim_tokens(&tokens[start..end]);
        start = end + 1;
        String::from_iter(condition.iter().map(|token| token.text))
    };
    separators
        .into_iter()
        .chain([tokens.len()])
        .map(extract_condition)
        .collect()
}

/// Whether the token at `index` is `word`, and not the column of a qualified name.
fn is_keyword(tokens: &[Token<'_>], index: usize, word: &str) -> bool {
    let is_qualified = matches!(tokens[..index], [.., owner, dot] if dot.text == "."
        && !owner.text.starts_with(|c: char| c.is_ascii_digit()));
    tokens[index].is_any_word(&[word]) && !is_qualified
}

/// The tokens outside parentheses, brackets and `CASE`. Of those, it includes the first token.
fn list_top_level_indexes(tokens: &[Token<'_>]) -> Vec<usize> {
    let (mut terminators, mut indexes) = (Vec::new(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        if terminators.is_empty() {
            indexes.push(index);
        }
        match (token.text, terminators.last().copied()) {
            ("(", _) => terminators.push(")"),
            ("[", _) => terminators.push("]"),
            _ if is_keyword(tokens, index, "case") => terminators.push("end"),
            (text, Some(end)) if text == end && end != "end" || is_keyword(tokens, index, end) => {
                terminators.pop();
            }
            _ => {}
        }
    }
    indexes
}

/// Removes the whitespace and the comments at both ends. MySQL executes those that start `/*!`.
fn trim_tokens<'a>(tokens: &'a [Token<'a>]) -> &'a [Token<'a>] {
    let is_kept = |token: &Token<'_>| token.is_code() || token.text.starts_with("/*!");
    let start = tokens.iter().position(is_kept).unwrap_or(0);
    &tokens[start
        ..tokens
            .iter()
            .rposition(is_kept)
            .map_or(0, |index| index + 1)]
}

/// Removes the parentheses that enclose the whole of `tokens`, unless they enclose a subquery.
fn strip_parentheses<'a>(tokens: &'a [Token<'a>]) -> &'a [Token<'a>] {
    match trim_tokens(tokens) {
        all @ [open, inner @ .., _]
            if open.text == "(" && list_top_level_indexes(all).len() == 1 =>
        {
            let first = inner.iter().find(|token| token.is_code());
            match first.is_some_and(|it| it.is_any_word(&["select", "with", "values", "table"])) {
                true => all,
                false => strip_parentheses(inner),
            }
        }
        all => all,
    }
}

#[cfg(test)]
mod tests {
    use super::SqlDialect::{MySql, Postgres};
    use super::*;

    #[test]
    fn filter_is_split_only_at_its_last_binding_operator() {
        for (dialect, filter, expected) in [
            (Postgres, "a = 1", &["a = 1"][..]),
            (
                Postgres,
                "a AND NOT b and (c OR d)",
                &["a", "NOT b", "(c OR d)"],
            ),
            (Postgres, "a AND b OR c", &["a AND b", "c"]),
            (Postgres, " ((a AND b)) -- and", &["a", "b"]),
            (Postgres, "(a) AND (b)", &["(a)", "(b)"]),
            (
                Postgres,
                "(SELECT a AND b FROM t)",
                &["(SELECT a AND b FROM t)"],
            ),
            (
                Postgres,
                "a = 'x AND y' -- or\nAND \"or\"",
                &["a = 'x AND y'", "\"or\""],
            ),
            (
                Postgres,
                "a AND b NOT BETWEEN 1 AND 2. AND c",
                &["a", "b NOT BETWEEN 1 AND 2.", "c"],
            ),
            (
                Postgres,
                "CASE WHEN a OR t.end THEN b END AND t.or",
                &["CASE WHEN a OR t.end THEN b END", "t.or"],
            ),
            (
                Postgres,
                "a = ANY(ARRAY[b AND c]) AND d || e = f",
                &["a = ANY(ARRAY[b AND c])", "d || e = f"],
            ),
            (MySql, "end > 0 AND a", &["end > 0", "a"]),
            (MySql, "a AND b XOR c", &["a AND b XOR c"]),
            (MySql, "a AND b || c", &["a AND b || c"]),
        ] {
            assert_eq!(split_conditions(filter, dialect), expected, "{filter}");
        }
    }
}
