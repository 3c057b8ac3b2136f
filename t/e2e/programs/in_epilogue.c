/* Spins after a function has restored a register, while its frame's rules still name the slot. */
#ifdef LIBRARY
__asm__(
    ".text\n"
    ".globl spin_in_epilogue\n"
    ".type spin_in_epilogue, @function\n"
    "spin_in_epilogue:\n"
    ".cfi_startproc\n"
    "push %rbx\n"
    ".cfi_def_cfa_offset 16\n"
    ".cfi_offset %rbx, -16\n"
    "pop %rbx\n"
    ".cfi_def_cfa_offset 8\n"
    "1: jmp 1b\n"
    ".cfi_endproc\n"
    ".size spin_in_epilogue, . - spin_in_epilogue\n");
#else
void spin_in_epilogue(void);

int main(void) {
  spin_in_epilogue();
  return 0;
}
#endif
