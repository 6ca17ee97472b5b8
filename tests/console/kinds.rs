//! What each kind of approval needs in files that the compiler does not check.

use tollgate::model::ApprovalKind;
use tollgate_testkit::*;

#[test]
fn every_kind_has_an_icon_a_colour_and_a_place_in_both_clients() {
    for kind in ApprovalKind::ALL {
        assert_eq!(json!(kind), kind.as_str());
        for (file, wanted) in [
            ("web/assets/icons.svg", format!("<symbol id=\"{kind}\"")),
            ("web/assets/base.css", format!(".tone-{kind}")),
            ("clients/python/src/tollgate/api.py", format!("\"{kind}\"")),
            ("clients/typescript/src/api.ts", format!("\"{kind}\"")),
        ] {
            assert!(
                std::fs::read_to_string(repo_root().join(file)).unwrap().contains(&wanted),
                "{file} lacks {wanted}"
            );
        }
    }
}
