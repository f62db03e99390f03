"""Programs that show featcore at work. A benchmark imports one."""
