//! Emits the job's descriptor, and the adapter between the library and the handler.

use std::time::Duration;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Ident, LitStr, Result};

use crate::function::Function;
use crate::options::{Options, ParsedOption};
use crate::{validation, value};

pub fn expand_job(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let function = Function::parse(item)?;
    let options = Options::parse(options)?;
    validation::check_options(&options)?;
    let name = match &options.name {
        Some(name) => name.value.clone(),
        None => {
            let name = function.name.unraw();
            value::check_name_length(LitStr::new(&name.to_string(), name.span()))?
        }
    };
    Ok(expand_descriptor(
        &name,
        &options,
        &expand_handler(&function, &options),
    ))
}

fn expand_descriptor(name: &LitStr, options: &Options, handler: &TokenStream) -> TokenStream {
    let private = quote_private_path(Span::call_site());
    let named = options.name.is_some();
    let [table, key] = [&options.table, &options.key].map(get_value);
    let [filter, columns, due, ordered_by, fair_by, backoff, rate] = [
        &options.filter,
        &options.columns,
        &options.due,
        &options.ordered_by,
        &options.fair_by,
        &options.backoff,
        &options.rate,
    ]
    .map(|text| quote_option(get_value(text)));
    let [shards, database, from_key, to_key] = [
        &options.shards,
        &options.database,
        &options.from_key,
        &options.to_key,
    ]
    .map(|text| quote_option(get_value(text)));
    let [concurrency, batch_size, max_attempts] = [
        &options.concurrency,
        &options.batch_size,
        &options.max_attempts,
    ]
    .map(|count| quote_option(get_value(count)));
    let after = get_value(&options.after).into_iter().flatten();
    let [poll, max_delay, max_lag, timeout, deadline, delay] = [
        &options.poll,
        &options.max_delay,
        &options.max_lag,
        &options.timeout,
        &options.deadline,
        &options.delay,
    ]
    .map(|time| quote_option(get_value(time).map(quote_duration)));
    let completion = expand_completion(options);
    let schedule = quote_option(
        expand_schedule(options).map(|schedule| quote!(#private::Schedule::#schedule)),
    );
    let missed = format_ident!("{}", get_value(&options.missed).unwrap_or(&"Latest"));
    let quote_variant = |enumeration: TokenStream, option: &Option<ParsedOption<&str>>| {
        let variant = get_value(option).map(|variant| format_ident!("{variant}"));
        quote_option(variant.map(|variant| quote!(#private::#enumeration::#variant)))
    };
    let partition = quote_variant(quote!(Partition), &options.partition);
    let due_unit = quote_variant(quote!(DueUnit), &options.due_unit);
    let skip_existing = options.existing.is_some();
    let repeat_if_changed = quote_option(get_value(&options.repeat_if_changed));
    let after_round = quote_option(
        get_value(&options.after_round).map(|path| quote!(|| #private::Hook::new(#path))),
    );

    quote! {
        #private::inventory::submit! {
            #private::Descriptor {
                name: #name,
                has_explicit_name: #named,
                module: ::core::module_path!(),
                table: #table,
                key: #key,
                shards: #shards,
                database: #database,
                filter: #filter,
                columns: #columns,
                completion: #private::Completion::#completion,
                schedule: #schedule,
                after: &[#(#after),*],
                deadline: #deadline,
                missed: #private::Missed::#missed,
                skip_existing: #skip_existing,
                repeat_if_changed: #repeat_if_changed,
                due: #due,
                delay: #delay,
                due_unit: #due_unit,
                ordered_by: #ordered_by,
                fair_by: #fair_by,
                partition: #partition,
                concurrency: #concurrency,
                batch_size: #batch_size,
                max_attempts: #max_attempts,
                poll: #poll,
                max_delay: #max_delay,
                max_lag: #max_lag,
                timeout: #timeout,
                backoff: #backoff,
                rate: #rate,
                from_key: #from_key,
                to_key: #to_key,
                handler: || { #handler },
                after_round: #after_round,
            }
        }
    }
}

fn expand_completion(options: &Options) -> TokenStream {
    if let Some(set) = get_value(&options.set) {
        quote!(Set(#set))
    } else if options.delete.is_some() {
        quote!(Delete)
    } else if options.handler_completes.is_some() {
        quote!(Handler)
    } else {
        quote!(Ledger)
    }
}

fn expand_schedule(options: &Options) -> Option<TokenStream> {
    if options.manual.is_some() || options.after.is_some() {
        return Some(quote!(OnRequest));
    }
    if let Some(period) = get_value(&options.every).map(quote_duration) {
        return Some(quote!(Every(#period)));
    }
    let (expression, timezone) = get_value(&options.cron).zip(get_value(&options.timezone))?;
    Some(quote!(Cron { expression: #expression, timezone: #timezone }))
}

/// Each of the user's types is checked against each trait bound in exactly one call, whose result
/// adds no further bound on that type. A mistake therefore gives one error, and the turbofish gives
/// it the span of the user's tokens.
fn expand_handler(function: &Function, options: &Options) -> TokenStream {
    let Function {
        name,
        is_async,
        input,
        arguments,
        output,
    } = function;
    let mixed_site = Span::mixed_site();
    let private = quote_private_path(mixed_site);

    let probes = ["Keys", "Postgres", "MySql", "Sqlite"].map(|source| {
        let source = format_ident!("{source}");
        quote!((&#private::create_probe::<#input, #private::source::#source>()).get_decoder())
    });
    let row_probes = ["Postgres", "MySql", "Sqlite"].map(|driver| {
        let driver = format_ident!("{driver}");
        quote!({
            fn __is_generic<__Row>() -> bool
            where
                __Row: #private::Row<Database = <#private::driver_row::#driver as #private::Row>::Database>,
                for<'a> &'a ::core::primitive::str: #private::ColumnIndex<__Row>,
                ::core::primitive::usize: #private::ColumnIndex<__Row>,
            {
                (&#private::create_probe::<#input, __Row>()).decodes_row()
            }
            __is_generic::<#private::driver_row::#driver>()
        })
    });
    let batch_size = options.batch_size.as_ref().map(|option| {
        let span = mixed_site.located_at(option.name.span);
        let private = quote_private_path(span);
        quote_spanned!(span=> #private::check_batch_input(&reader);)
    });

    let suppliers: Vec<_> = (0..arguments.len())
        .map(|index| Ident::new(&format!("supplier{index}"), mixed_site))
        .collect();
    let mut preceding = quote!(());
    let mut checks = TokenStream::new();
    for (argument, supplier) in arguments.iter().zip(&suppliers) {
        checks.extend(quote!(let #supplier = #private::get_supplier::<#argument, _>();));
        checks.extend(if *is_async {
            quote!(#private::check_connection_count::<#argument, _, _>(#supplier, #preceding);)
        } else {
            quote!(#private::check_blocking_argument::<#argument, _>(#supplier);)
        });
        preceding = quote!((#supplier, #preceding));
    }

    let blocking = !is_async;
    let run = if *is_async {
        let span = mixed_site.located_at(name.span());
        quote_spanned!(span=> converter.run_async(#name(input, #(#suppliers),*), &arguments))
    } else {
        quote_spanned!(mixed_site=> converter.run_blocking(move || #name(input, #(#suppliers),*), &arguments))
    };
    let mutable = (!suppliers.is_empty()).then(|| quote!(mut));

    quote_spanned! {mixed_site=>
        use #private::{Decodes as _, DecodesRow as _, DoesNotDecode as _};
        let reader = #private::build_reader::<#input, _, _, _, _, _>(#(#probes),*);
        #batch_size
        #checks
        let converter = #private::build_converter::<#output, _, _>();
        #private::check_output::<#output, _, _, _, _>(&converter, &reader);
        let requirements = <#private::Requirements as ::core::default::Default>::default() #(.add_argument(#suppliers))*;
        #private::Handler::new(reader, requirements, #(#row_probes)||*, #blocking, move |input, #mutable arguments| {
            #(let #suppliers = arguments.take_argument(#suppliers);)*
            #run
        })
    }
}

fn quote_private_path(span: Span) -> TokenStream {
    quote_spanned!(span=> ::nacos_partition::__private)
}

fn get_value<T>(option: &Option<ParsedOption<T>>) -> Option<&T> {
    option.as_ref().map(|option| &option.value)
}

fn quote_option(value: Option<impl ToTokens>) -> TokenStream {
    match value {
        Some(value) => quote!(::core::option::Option::Some(#value)),
        None => quote!(::core::option::Option::None),
    }
}

fn quote_duration(duration: &Duration) -> TokenStream {
    let (seconds, nanoseconds) = (duration.as_secs(), duration.subsec_nanos());
    quote!(::core::time::Duration::new(#seconds, #nanoseconds))
}
