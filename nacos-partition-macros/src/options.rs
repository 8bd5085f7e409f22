//! Parses the attribute's options.

use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Error, ExprPath, LitStr, Result};

use crate::value;

/// An option that is present in the attribute.
pub struct ParsedOption<T> {
    pub value: T,
    pub name: OptionName,
}

/// An option's name and source location.
#[derive(Clone, Copy)]
pub struct OptionName {
    pub text: &'static str,
    pub span: Span,
    /// The zero-based index in the attribute.
    pub position: usize,
}

macro_rules! options {
    ($($name:ident: $type:ty = $read:expr,)+) => {
        #[derive(Default)]
        pub struct Options {
            $(pub $name: Option<ParsedOption<$type>>,)+
        }

        impl Options {
            fn read_option(&mut self, meta: &ParseNestedMeta, position: usize) -> Result<()> {
                let span = meta.path.require_ident()?.span();
                $(if meta.path.is_ident(stringify!($name)) {
                    let name = OptionName { text: stringify!($name), span, position };
                    return set_once(&mut self.$name, name, || $read(meta));
                })+
                let names = [$(stringify!($name)),+].join(", ");
                Err(Error::new(span, format!("unknown option; the options are {names}")))
            }
        }
    };
}

options! {
    table: LitStr = value::read_text,
    key: LitStr = value::read_text,
    shards: LitStr = value::read_text,
    database: LitStr = value::read_text,
    name: LitStr = value::read_name,
    columns: LitStr = value::read_text,
    filter: LitStr = value::read_text,
    once: () = value::read_flag,
    set: LitStr = value::read_text,
    delete: () = value::read_flag,
    handler_completes: () = value::read_flag,
    every: Duration = value::read_duration,
    cron: LitStr = value::read_text,
    timezone: LitStr = value::read_text,
    manual: () = value::read_flag,
    after: Vec<String> = value::read_job_names,
    deadline: Duration = value::read_duration,
    missed: &'static str = |meta| value::read_choice(meta, &[("latest", "Latest"), ("all", "All")]),
    after_round: ExprPath = value::read_function,
    existing: () = |meta| value::read_choice(meta, &[("skip", ())]),
    repeat_if_changed: bool = value::read_boolean,
    due: LitStr = value::read_text,
    delay: Duration = value::read_duration,
    due_unit: &'static str = |meta| value::read_choice(meta, &[("s", "Seconds"), ("ms", "Milliseconds")]),
    ordered_by: LitStr = value::read_text,
    fair_by: LitStr = value::read_text,
    partition: &'static str = |meta| value::read_choice(meta, &[("modulo", "Modulo"), ("hash", "Hash")]),
    concurrency: u32 = |meta| value::read_count(meta, value::MAX_COUNT),
    batch_size: u32 = |meta| value::read_count(meta, value::MAX_COUNT),
    poll: Duration = value::read_duration,
    max_delay: Duration = value::read_duration,
    timeout: Duration = value::read_duration,
    max_attempts: u32 = |meta| value::read_count(meta, u32::MAX),
    backoff: LitStr = value::read_backoff,
    rate: LitStr = value::read_rate,
    from_key: LitStr = value::read_key,
    to_key: LitStr = value::read_key,
    max_lag: Duration = value::read_duration,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let mut position = 0;
        let parser = syn::meta::parser(|meta| {
            position += 1;
            options.read_option(&meta, position - 1)
        });
        parser.parse2(tokens)?;
        Ok(options)
    }
}

fn set_once<T>(
    slot: &mut Option<ParsedOption<T>>,
    name: OptionName,
    read: impl FnOnce() -> Result<T>,
) -> Result<()> {
    if slot.is_some() {
        return Err(Error::new(
            name.span,
            format!("`{}` is given twice", name.text),
        ));
    }
    *slot = Some(ParsedOption {
        value: read()?,
        name,
    });
    Ok(())
}
