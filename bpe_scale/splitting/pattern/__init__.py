"""The pattern compiler, which turns a regular expression into a DFA, and the kernel that runs one."""
