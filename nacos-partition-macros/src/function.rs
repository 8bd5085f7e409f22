//! Parses the handler's signature. The library's traits interpret its types.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, FnArg, Ident, ItemFn, Result, ReturnType, Safety, Type, parse_quote};

const GENERIC_ERROR: &str =
    "a handler cannot be generic, since the library has to call it: name its types";

pub struct Function {
    pub name: Ident,
    pub is_async: bool,
    pub input: Type,
    /// The arguments after the first.
    pub arguments: Vec<Type>,
    pub output: Type,
}

impl Function {
    pub fn parse(item: TokenStream) -> Result<Self> {
        let ItemFn { sig, .. } = syn::parse2(item).map_err(|_| {
            Error::new(Span::call_site(), "`#[partitioned_job]` goes on a function")
        })?;
        if let Safety::Unsafe(keyword) = sig.safety {
            return Err(Error::new(keyword.span, "a handler cannot be `unsafe`"));
        }
        if !sig.generics.params.is_empty() {
            return Err(Error::new_spanned(sig.generics, GENERIC_ERROR));
        }
        let mut types = sig.inputs.into_iter().map(get_argument_type);
        let input = types.next().ok_or_else(|| {
            let message = "a handler's first argument is the row, its key, or a `Vec` of either";
            Error::new(sig.paren_token.span.join(), message)
        })??;
        let arguments = types.collect::<Result<_>>()?;
        let output = match sig.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, output) => *output,
        };
        if has_impl_trait(output.to_token_stream()) {
            let message =
                "a handler names the type that it returns; for a future, write `async fn`";
            return Err(Error::new_spanned(output, message));
        }
        Ok(Self {
            name: sig.ident,
            is_async: sig.asyncness.is_some(),
            input,
            arguments,
            output,
        })
    }
}

fn get_argument_type(argument: FnArg) -> Result<Type> {
    match argument {
        FnArg::Receiver(receiver) => Err(Error::new_spanned(
            receiver,
            "a handler is a free function: take shared values as `State<T>` instead of `self`",
        )),
        FnArg::Typed(typed) if has_impl_trait(typed.ty.to_token_stream()) => {
            Err(Error::new_spanned(typed.ty, GENERIC_ERROR))
        }
        FnArg::Typed(typed) => Ok(*typed.ty),
    }
}

fn has_impl_trait(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == "impl",
        TokenTree::Group(group) => has_impl_trait(group.stream()),
        TokenTree::Punct(_) | TokenTree::Literal(_) => false,
    })
}
