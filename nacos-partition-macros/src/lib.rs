//! The `#[partitioned_job]` attribute. Use it through the `nacos-partition` crate.

mod expand;
mod function;
mod options;
mod validation;
mod value;

use proc_macro::TokenStream;

// The documentation is on the re-export, where its examples compile. Rustdoc appends this line.
/// A mistake in the options or the signature is a compile error.
#[proc_macro_attribute]
pub fn partitioned_job(options: TokenStream, item: TokenStream) -> TokenStream {
    let expansion = expand::expand_job(options.into(), item.clone().into())
        .unwrap_or_else(syn::Error::into_compile_error);
    // The function is kept after an error too, so that its callers add no errors of their own.
    TokenStream::from_iter([item, expansion.into()])
}
