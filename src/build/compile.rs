//! The compile step: from source, IL or parts to a program.

use std::sync::RwLock;
use std::time::Instant;

use super::compiled::{Compiled, Site};
use super::link::link;
use super::scope::Scope;
use super::staging::Stage;
use crate::Result;
use crate::base::spec::Code;
use crate::base::stack::{compiler_stack, with_stack};
use crate::base::sync::PerProcess;

/// With `is_alone`, no other thread compiles meanwhile.
pub(super) fn in_application(
    scope: &Scope<'_>,
    site: Site<'_>,
    is_alone: bool,
) -> Result<Compiled> {
    static COMPILING: PerProcess<RwLock<()>> = PerProcess::new();
    let _alone = is_alone.then(|| COMPILING.get().write());
    let _together = (!is_alone).then(|| COMPILING.get().read());
    for target in &scope.request.targets {
        target.identity.note_compile();
    }
    if scope.rules.has_worker {
        // The worker's success speaks for this compile only if it has as large a stack.
        with_stack(compiler_stack(), || compile(scope, site))
    } else {
        compile(scope, site)
    }
}

pub(super) fn compile(scope: &Scope<'_>, site: Site<'_>) -> Result<Compiled> {
    let mut compiled = match scope.request.spec.code {
        Code::Link(_) => link(scope, site),
        _ => build(scope, site),
    }?;
    compiled.doubt = site.change(scope);
    Ok(compiled)
}

fn build(scope: &Scope<'_>, site: Site<'_>) -> Result<Compiled> {
    let (spec, inputs) = (&scope.request.spec, &scope.request.inputs);
    let stage = Stage::new(spec, inputs, site.cache_buster, scope.dir.clone().ok())?;
    site.watch(scope, || {
        let started = Instant::now();
        let handle = site.compile(spec, &stage.options, spec.is_object)?;
        Ok(Compiled::examine(scope, site, handle, &stage.options, started))
    })
}
