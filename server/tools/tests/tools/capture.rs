//! The head-and-tail buffer.

use tollgate_tools::*;

#[test]
fn any_capacity_and_chunking_keeps_whole_characters_and_exact_counts() {
    let text = "a€\né𝄞\n".repeat(20);
    for capacity in (8..60).chain([1000]) {
        for chunk in [1, 3, 7, 64, 500] {
            let mut buffer = CaptureBuffer::new(capacity);
            text.as_bytes().chunks(chunk).for_each(|piece| buffer.push(piece));
            let kept = buffer.finish();
            assert!(text.starts_with(&kept.head) && text.ends_with(&kept.tail), "{kept:?}");
            assert!(kept.head.len() + kept.tail.len() <= capacity);
            assert_eq!(kept.total_bytes, text.len() as u64);
            assert_eq!(format!("{}{}", kept.head, kept.tail).matches('\n').count() as u64 + kept.omitted_lines, 40);
        }
    }
}

#[test]
fn a_character_split_between_drains_arrives_whole() {
    let mut buffer = CaptureBuffer::new(64);
    buffer.push(b"x\xC3");
    assert_eq!(buffer.drain().text(), "x");
    buffer.push(b"\xA9\xFF\0z\xE2");
    assert_eq!(buffer.drain().text(), "é\u{FFFD}\0z");
    assert_eq!(buffer.finish().text(), "\u{FFFD}");
    assert!(buffer.so_far().is_empty());
}
