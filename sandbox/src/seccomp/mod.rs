//! The system call filters of the views.
