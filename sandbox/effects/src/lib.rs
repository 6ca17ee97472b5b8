//! Checkpoints and rehearsal layers, worked on inside a cell.
