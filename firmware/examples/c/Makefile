# make [ARCH=x86_64|i686] [BAREPMC=the folder that holds include/ and lib/] [OUT=kernel's path]
ARCH ?= x86_64
BAREPMC ?= ../../../target/dist
OUT ?= ../../../target/examples/c-$(ARCH)
SOURCES ?= kernel.c

FRAMES ?= -fno-omit-frame-pointer
CFLAGS = -O2 -g -Wall -Wextra -Werror -ffreestanding -fno-pic -fno-stack-protector -fcf-protection=none \
	-mgeneral-regs-only $(FRAMES) -I. -I$(BAREPMC)/include
LDFLAGS = -nostdlib -static -no-pie -T kernel.ld -Wl,--gc-sections,-z,max-page-size=4096,-z,noexecstack,--build-id=none
LIBRARY = $(BAREPMC)/lib/barepmc/libbarepmc-$(ARCH).a

# The 64-bit kernel runs in the top 2 GiB, and the 32-bit one where it was loaded.
FLAGS_x86_64 = -m64 -mcmodel=kernel -mno-red-zone -Wl,--defsym=HIGH=0xFFFFFFFF80000000
FLAGS_i686 = -m32 -march=i686 -Wl,--defsym=HIGH=0

$(OUT): boot.S $(SOURCES) machine.h kernel.ld Makefile $(LIBRARY)
	mkdir -p $(@D)
	$(CC) $(CFLAGS) $(FLAGS_$(ARCH)) $(LDFLAGS) boot.S $(SOURCES) $(LIBRARY) -o $@
