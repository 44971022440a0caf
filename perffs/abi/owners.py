"""From <fcntl.h>: whom a file's signals go to."""

F_SETOWN_EX, F_GETOWN_EX = 15, 16
F_OWNER_TID, F_OWNER_PID, F_OWNER_PGRP = range(3)
