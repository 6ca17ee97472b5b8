//! Tables of hosts, patterns and addresses.

use proptest::prelude::*;

use super::*;

fn key(text: &str) -> HostApprovalKey {
    let (protocol, authority) = text.split_once("://").unwrap();
    let (host, port) = split_authority(authority);
    let port = port.unwrap().parse().unwrap();
    HostApprovalKey { host: host.parse().unwrap(), protocol: protocol.parse().unwrap(), port }
}

fn pattern(text: &str) -> HostPattern {
    text.parse().unwrap()
}

#[test]
fn every_spelling_of_a_host_has_one_form() {
    for (spelling, normal) in [
        ("https://OK.Pkg.Test.:443", "https://ok.pkg.test:443"),
        ("https://Bücher.test:443", "https://xn--bcher-kva.test:443"),
        ("https://[2001:DB8:0::7]:443", "https://[2001:db8::7]:443"),
        ("http://[::ffff:192.0.2.7]:80", "http://192.0.2.7:80"),
    ] {
        assert_eq!(key(spelling), key(normal));
        assert_eq!(key(spelling).to_string(), normal);
    }
    assert_eq!(split_authority("[2001:db8::7]"), ("[2001:db8::7]", None));
    assert_eq!(split_authority("2001:db8::7"), ("2001:db8::7", None));
}

#[test]
fn odd_names_are_not_hosts() {
    let long = "a".repeat(64);
    for text in [
        "",
        ".",
        "a\0.test",
        "a b.test",
        "a..test",
        "a.test..",
        "a.test\n",
        "2130706433",
        "0x7f.1",
        "1.2.3.4.",
        "[a]",
        &long,
    ] {
        assert!(text.parse::<Host>().is_err(), "{text:?}");
    }
}

#[test]
fn patterns_allow_and_deny_what_they_say() {
    for (text, target, allows, denies) in [
        ("*.pkg.test", "https://pkg.test:443", false, false),
        ("*.pkg.test", "https://a.pkg.test:443", true, true),
        ("*.pkg.test", "http://a.b.pkg.test:80", true, true),
        ("*.pkg.test", "https://mypkg.test:443", false, false),
        ("*.pkg.test", "https://pkg.test.other.test:443", false, false),
        ("**.pkg.test", "https://pkg.test:443", true, true),
        ("No.Pkg.Test", "https://no.pkg.test.:443", true, true),
        ("a.test", "https://a.test:8443", false, true),
        ("a.test", "tcp://a.test:443", false, true),
        ("a.test:22", "tcp://a.test:22", true, true),
        ("a.test:22", "tcp://a.test:23", false, false),
        ("a.test:*", "tcp://a.test:23", true, true),
        ("https://a.test:81", "http://a.test:81", false, false),
        ("*", "https://192.0.2.7:443", true, true),
        ("[::ffff:192.0.2.7]:80", "http://192.0.2.7:80", true, true),
    ] {
        let (pattern, key) = (pattern(text), key(target));
        assert_eq!((pattern.allows(&key), pattern.denies(&key)), (allows, denies), "{text} on {target}");
    }
}

#[test]
fn patterns_that_can_never_match_are_refused_with_the_reason() {
    for (text, reason) in [
        ("", "is empty"),
        ("https://a.test/path", "not a path"),
        ("10.0.0.0/8", "or a range"),
        ("ftp://a.test", "not a protocol"),
        ("tcp://a.test", "needs a port"),
        ("a.test:0", "1 to 65535"),
        ("a*.test", "misplaced wildcard"),
        ("*.192.0.2.7", "no names below"),
        ("localhost:8080", "the session itself"),
        ("[::1]", "the session itself"),
    ] {
        let error = text.parse::<HostPattern>().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_pattern_covers_only_narrower_ones() {
    for (wide, narrow, covers) in [
        ("*.a.test", "b.a.test", true),
        ("*.a.test", "**.b.a.test", true),
        ("*.a.test", "**.a.test", false),
        ("**.a.test", "*.a.test", true),
        ("a.test", "*.a.test", false),
        ("a.test", "https://a.test:443", true),
        ("a.test", "a.test:443", false),
        ("a.test:80", "a.test:*", false),
        ("*:*", "*", true),
    ] {
        assert_eq!(pattern(wide).covers(&pattern(narrow)), covers, "{wide} over {narrow}");
    }
    assert!(pattern("a.test").overrides(&pattern("a.test:*")));
}

#[test]
fn near_misses_are_explained() {
    let miss = |text, target| pattern(text).near_miss(&key(target));
    assert!(miss("*.pkg.test", "https://pkg.test:443").unwrap().contains("`**.pkg.test`"));
    assert!(miss("pkg.test", "https://pkg.test:8443").unwrap().contains("names no port"));
    assert_eq!(miss("*.pkg.test", "https://mypkg.test:443"), None);
}

#[test]
fn groups_stand_for_their_members() {
    let members = vec![pattern("a.test"), pattern("b.test")];
    let groups = HostGroups([("both".to_owned(), members.clone())].into());
    assert_eq!(groups.expand(&["@both".parse().unwrap()]), Ok(members.clone()));
    assert_eq!(groups.containing(&key("https://b.test:443")), Some(("both", &members[..])));
    assert_eq!(groups.containing(&key("tcp://b.test:22")), None);
    assert!(groups.expand(&["@other".parse().unwrap()]).is_err());
}

#[test]
fn only_public_addresses_are_public() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.169.254 168.63.129.16 172.31.255.255 192.168.0.1 \
        198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 fd00::1 fe80::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 \
        64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::7";
    let public = "1.0.0.1 100.128.0.1 172.32.0.1 223.255.255.255 2600::1 2001:200::1 ::ffff:1.0.0.1 64:ff9b::100:1";
    for (addresses, expected) in [(private, false), (public, true)] {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }
}

proptest! {
    #[test]
    fn a_pattern_reads_back_as_written(text in r"(https://|tcp://)?(\*\.|\*\*\.)?[a-cA0-2é.:\[\]]{0,8}(:\*|:[0-9]{1,3})?") {
        if let Ok(parsed) = text.parse::<HostPattern>() {
            prop_assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
    }
}
