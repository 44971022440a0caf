"""The steps of perfmon that a rule in `faults` can make fail, each with its usual errno."""

import errno

FAULT_POINTS = {
    "pfm_buffer": errno.ENOMEM,
    "pfm_desc": errno.ENOMEM,
    "pfm_vma": errno.ENOMEM,
    "pfm_area": errno.ENOMEM,
    "pfm_remap": errno.ENOMEM,
    "pfm_unmap": errno.EINVAL,
}
