# exit-N.elf writes N to isa-debug-exit. 128 powers off, 129 triple-faults and 130 hangs.
exit-%.elf: plain.s
	as --32 --defsym ENDING=$* -o $@.o $<
	ld -m elf_i386 -n -Ttext 0x100000 -o $@ $@.o

test-%: exit-%.elf
	$(BAREPMC) run $<
