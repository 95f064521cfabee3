//! Intel's GPU driver lets a link launch work-groups of uneven size if all its objects may. But it
//! judges a loaded binary by the options inside it, which for a link are those of the link alone, and
//! it allows a loaded object none.

use crate::base::spec::ProgramSpec;

const UNIFORM: &str = "-cl-uniform-work-group-size";

/// Whether the driver allows uneven work-groups after a compile with these options.
pub(crate) fn are_allowed(options: &str) -> bool {
    let version = options.split_once("-cl-std=CL").map_or("", |(_, version)| version);
    version.starts_with(|major| ('2'..='9').contains(&major)) && !options.contains(UNIFORM)
}

/// The option that makes the binary of a link launch as the link does, if it needs one.
pub(super) fn link_option(spec: &ProgramSpec) -> Option<&'static str> {
    let parts = spec.parts();
    match (parts.iter().all(|part| are_allowed(&part.options)), are_allowed(&spec.options)) {
        _ if parts.is_empty() => None,
        (true, false) => Some("-cl-std=CL2.0"),
        (false, true) => Some(UNIFORM),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Request;

    #[test]
    fn a_link_gets_an_option_only_where_its_parts_and_its_own_options_disagree() {
        let option = |parts: [&str; 2], own: &str| {
            let parts = parts.map(|options| Request::source("x").options(options));
            link_option(&Request::link(parts).options(own).into_spec().unwrap())
        };
        assert_eq!(option(["-cl-std=CL2.0", "-w -cl-std=CL3.0"], ""), Some("-cl-std=CL2.0"));
        assert_eq!(option(["-cl-std=CL2.0", "-cl-std=CL1.2"], "-cl-std=CL2.0"), Some(UNIFORM));
        for second in ["", "-cl-std=CLC++", "-cl-std=CL2.0 -cl-uniform-work-group-size"] {
            assert_eq!(option(["-cl-std=CL2.0", second], ""), None, "{second}");
        }
    }
}
