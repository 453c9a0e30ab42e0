// Whether two types are the same to a calling convention, whatever their names.
#include <cstddef>
#include <type_traits>

// A pointer to a struct that NVIDIA keeps to itself. Ours may point to anything.
template <class T, class = void> constexpr bool is_opaque = true;
template <class T> constexpr bool is_opaque<T, std::void_t<decltype(sizeof(T))>> = false;

// Our struct for one of NVIDIA's; the check declares each pair.
template <class Ours, class Theirs> constexpr bool is_twin = false;

template <class A, class B> constexpr bool alike();

template <class Ours, class Theirs> constexpr bool alike_targets() {
    if constexpr (is_opaque<Theirs>) return true;
    else if constexpr (is_opaque<Ours>) return false;
    else return alike<std::remove_cv_t<Ours>, std::remove_cv_t<Theirs>>();
}

template <class Ours, class Theirs> constexpr bool alike() {
    if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
        return alike_targets<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
    else if constexpr (std::is_class_v<Ours> || std::is_class_v<Theirs>)
        return is_twin<Ours, Theirs>;
    else
        return sizeof(Ours) == sizeof(Theirs) && std::is_pointer_v<Ours> == std::is_pointer_v<Theirs>
            && std::is_floating_point_v<Ours> == std::is_floating_point_v<Theirs>;
}

template <class Ours, class Theirs> constexpr bool same_call = false;
template <class A, class... As, class B, class... Bs>
constexpr bool same_call<A (*)(As...), B (*)(Bs...)> = [] {
    if constexpr (sizeof...(As) != sizeof...(Bs)) return false;
    else return alike<A, B>() && (alike<As, Bs>() && ...);
}();

#define MEMBER(type, name) decltype(((type *)0)->name)
#define SAME_MEMBER(ours, a, theirs, b) \
    (offsetof(ours, a) == offsetof(theirs, b) && sizeof(MEMBER(ours, a)) == sizeof(MEMBER(theirs, b)) \
     && std::is_floating_point_v<MEMBER(ours, a)> == std::is_floating_point_v<MEMBER(theirs, b)>)
